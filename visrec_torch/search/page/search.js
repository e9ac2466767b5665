const byId = (id) => document.getElementById(id);
const CLIP = 10; // seconds that the server converts at a time
let classes = [];
let page = 0;
let least = null; // null leaves each detector its own threshold
let latest = 0; // of the requests for hits, so that a slow answer cannot replace a newer one

async function ask(path, values = {}) {
  const given = Object.entries(values).filter(([, value]) => value !== null);
  const response = await fetch(`${path}?${new URLSearchParams(given)}`);
  if (!response.ok) throw new Error((await response.json()).detail);
  return response.json();
}

function element(tag, properties = {}) {
  return Object.assign(document.createElement(tag), properties);
}

function shape(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

function clock(seconds) {
  const tenths = Math.round(seconds * 10);
  return `${Math.floor(tenths / 600)}:${((tenths % 600) / 10).toFixed(1).padStart(4, "0")}`;
}

function picture(hit, size) {
  const { width, height } = hit;
  const drawing = shape("svg", { viewBox: `0 0 ${width} ${height}` });
  const image = shape("image", { href: `picture/${hit.file}?size=${size}&time=${hit.start ?? 0}`, width, height });
  image.onerror = () => drawing.replaceWith(element("p", { textContent: "This file is missing, or has changed." }));
  const boxes = hit.boxes.map(([x, y, right, bottom]) => shape("rect", { x, y, width: right - x, height: bottom - y }));
  drawing.append(image, ...boxes);
  return drawing;
}

function play(hit) {
  const video = element("video", { controls: true, autoplay: true, src: `video/${hit.file}#t=${hit.start}` });
  const convertFrom = (time) => {
    video.onerror = video.onloadedmetadata = null;
    video.onended = () => time + CLIP < hit.duration - 0.2 && convertFrom(time + CLIP);
    video.src = `clip/${hit.file}?time=${time}`;
  };
  video.onerror = () => convertFrom(hit.start);
  video.onloadedmetadata = () => video.videoWidth || convertFrom(hit.start); // it knows only the sound's codec
  byId("stage").replaceChildren(video);
}

function goTo(hit) {
  byId("stage").replaceChildren(picture(hit, 1600));
  byId("time").textContent = "start" in hit ? `${clock(hit.start)} of ${clock(hit.duration)}` : "";
  byId("play").onclick = () => play(hit);
  for (const mark of byId("timeline").children) mark.ariaCurrent = String(mark.value === String(hit.start));
}

async function view(hit) {
  const isVideo = "start" in hit;
  const appearances = isVideo ? await ask(`api/timeline/${hit.file}`, { name: byId("class").value, least }) : [];
  byId("timeline").replaceChildren(...appearances.map((own) => {
    const title = `${clock(own.start)} to ${clock(own.end)}`;
    const mark = element("button", { title, ariaLabel: title, value: own.start, onclick: () => goTo(own) });
    mark.style.left = `${(100 * own.start) / (own.duration || 1)}%`;
    mark.style.width = `${(100 * (own.end - own.start)) / (own.duration || 1)}%`;
    return mark;
  }));
  byId("name").textContent = hit.path;
  byId("controls").hidden = !isVideo;
  goTo(hit);
  byId("viewer").showModal();
}

function report(error) {
  byId("status").textContent = `The search failed: ${error.message}`;
}

function card(hit) {
  const button = element("button", { className: "hit", title: hit.path, onclick: () => view(hit).catch(report) });
  const times = "start" in hit ? ` · video, ${clock(hit.start)} to ${clock(hit.end)}` : "";
  const lines = [hit.path.split(/[\\/]/).pop(), hit.score.toFixed(2) + times];
  button.append(picture(hit, 400), ...lines.map((textContent) => element("span", { textContent })));
  return button;
}

async function show(number) {
  const request = ++latest;
  const { hits, more } = await ask("api/hits", { name: byId("class").value, least, page: number });
  if (request !== latest) return;
  page = number;
  byId("hits").replaceChildren(...hits.map(card));
  byId("status").textContent = hits.length ? "" : "Nothing reaches this score.";
  byId("page").textContent = `Page ${page + 1}`;
  byId("back").disabled = page === 0;
  byId("next").disabled = !more;
  scrollTo(0, 0);
}

function pickClass() {
  const { threshold, lowest, highest } = classes[byId("class").selectedIndex];
  const ends = [threshold, lowest ?? threshold, highest ?? threshold];
  Object.assign(byId("least"), { min: Math.min(...ends) - 0.01, max: Math.max(...ends) - 1e-6, value: threshold });
  byId("score").value = threshold.toFixed(2);
  least = null;
  return show(0);
}

async function start() {
  classes = await ask("api/classes");
  byId("class").replaceChildren(...classes.map(({ name }) => new Option(name, name)));
  if (classes.length) await pickClass();
  else byId("status").textContent = "The index is empty so far.";
}

byId("class").onchange = () => pickClass().catch(report);
byId("least").oninput = () => (byId("score").value = byId("least").valueAsNumber.toFixed(2));
byId("least").onchange = () => {
  least = byId("least").valueAsNumber;
  show(0).catch(report);
};
byId("back").onclick = () => show(page - 1).catch(report);
byId("next").onclick = () => show(page + 1).catch(report);
byId("viewer").onclose = () => byId("stage").replaceChildren();
start().catch(report);

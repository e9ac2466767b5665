"""`visrec serve`: a page for one user, on that user's own machine."""

import io
import os
import socket
import tempfile
from collections.abc import Awaitable, Callable
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any

import uvicorn
from fastapi import FastAPI, HTTPException, Query, Request
from fastapi import Path as PathPart
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import FileResponse, JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from PIL import Image
from torch import Tensor

from visrec_torch._utils.files import VIDEO_SUFFIXES
from visrec_torch.data.images import read_to_show, to_pil
from visrec_torch.data.video import read_from, write_video
from visrec_torch.errors import InputError
from visrec_torch.search.planning import stamp_of
from visrec_torch.search.queries import find_hits, list_classes
from visrec_torch.search.store import open_index

PAGE, CLIP = 24, 10.0  # hits, and seconds
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",  # or any site could show the user's photos
    "X-Content-Type-Options": "nosniff",
}
Id = Annotated[int, PathPart(ge=0, lt=2**63)]
Time = Annotated[float, Query(ge=0, le=1e9)]
Least = Annotated[float | None, Query(allow_inf_nan=False)]


def _fitted(image: Tensor, size: int) -> Image.Image:
    picture = to_pil(image)
    picture.thumbnail((size, size))
    return picture


def _as_text(hits: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [hit | {"path": os.fsencode(hit["path"]).decode(errors="replace")} for hit in hits]


def create_app(folder: Path) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])

    @app.middleware("http")
    async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        response = await answer(request)
        response.headers.update(_HEADERS)
        return response

    @app.exception_handler(InputError)
    def explain(request: Request, error: InputError) -> Response:
        return JSONResponse({"detail": str(error).encode(errors="replace").decode()}, 404)

    def path_of(file: int, video: bool = False) -> Path:
        with open_index(folder) as database:
            row = database.execute("SELECT path, stamp FROM files WHERE id = ? AND width", (file,)).fetchone()
        path = row and Path(os.fsdecode(row["path"]))
        if not path or (video and path.suffix.lower() not in VIDEO_SUFFIXES):
            raise HTTPException(404, "The index has no such file.")
        if not path.is_file() or stamp_of(path.stat()) != row["stamp"]:
            raise HTTPException(410, "The file is missing, or has changed since it was indexed.")
        return path

    @app.get("/api/classes")
    def classes() -> list[dict[str, Any]]:
        with open_index(folder) as database:
            return list_classes(database)

    @app.get("/api/hits")
    def hits(name: str, least: Least = None, page: Annotated[int, Query(ge=0, lt=2**31)] = 0) -> dict[str, Any]:
        with open_index(folder) as database:
            page_hits = find_hits(database, name, least, PAGE + 1, page * PAGE)
        return {"hits": _as_text(page_hits[:PAGE]), "more": len(page_hits) > PAGE}

    @app.get("/api/timeline/{file}")
    def timeline(file: Id, name: str, least: Least = None) -> list[dict[str, Any]]:
        with open_index(folder) as database:
            return _as_text(find_hits(database, name, least, file=file))

    @app.get("/picture/{file}")
    def picture(file: Id, time: Time = 0, size: Annotated[int, Query(ge=16, le=4096)] = 320) -> Response:
        path, buffer = path_of(file), io.BytesIO()
        frame = next(read_from(path, time), None) if path.suffix.lower() in VIDEO_SUFFIXES else (0, read_to_show(path))
        if frame is None:
            raise HTTPException(404, "The video ends before that.")
        _fitted(frame[1], size).save(buffer, "jpeg", quality=88)
        return Response(buffer.getvalue(), media_type="image/jpeg")

    @app.get("/video/{file}")
    def video(file: Id) -> Response:
        return FileResponse(path_of(file, video=True))

    @app.get("/clip/{file}")
    def clip(file: Id, time: Time = 0) -> Response:
        """A stretch of a video that the browser cannot play itself."""
        frames = takewhile(lambda frame: frame[0] < time + CLIP, read_from(path_of(file, video=True), time))
        with tempfile.TemporaryDirectory() as temporary:
            write_video(Path(temporary, "clip.mp4"), ((max(0, at - time), _fitted(image, 960)) for at, image in frames))
            return Response(Path(temporary, "clip.mp4").read_bytes(), media_type="video/mp4")

    app.mount("/", StaticFiles(directory=Path(__file__).parent / "page", html=True))
    return app


def serve(folder: Path, port: int) -> None:
    with open_index(folder):
        pass
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {port} ({os.strerror(error.errno or 0)}). Choose another with --port."
        ) from None
    print(f"Open http://127.0.0.1:{listener.getsockname()[1]}/ in a browser. Ctrl-C stops the server.", flush=True)
    uvicorn.Server(uvicorn.Config(create_app(folder), log_level="warning")).run([listener])

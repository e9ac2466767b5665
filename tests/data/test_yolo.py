import pytest

from visrec_torch import InputError

ROW, OTHER = "0 .5 .5 .2 .5", "1 .25 .25 .1 .1"
BOX, OTHER_BOX = [40, 20, 60, 60], [20, 16, 30, 24]
CAT, DOG = [("cat", BOX)], [("dog", OTHER_BOX)]
NAMES = "\nnames: [cat, dog]\n"
TWO_PARTS = {"images/a/1.jpg": None, "labels/a/1.txt": ROW, "images/b/1.jpg": None, "labels/b/1.txt": OTHER}


def test_a_stray_label_takes_no_image(read):
    files = {"images/train/1.jpg": None, "images/train/2.jpg": None, "labels/train/1.txt": ROW}
    items, skipped = read("yolo", files | {"labels/val/1.txt": OTHER, "labels/val/2.txt": OTHER})
    assert items == {"images/train/1.jpg": ("train", [("0", BOX)]), "images/train/2.jpg": ("train", [])}
    assert skipped.keys() == {"labels/val/1.txt", "labels/val/2.txt"}


def test_a_runs_predictions_and_settings_are_not_the_sets(read):
    files = {"images/1.jpg": None, "images/2.jpg": None, "labels/1.txt": ROW, "data.yaml": NAMES}
    items, _ = read("yolo", files | {"runs/predict/labels/2.txt": OTHER, "args.yaml": "val: true\nepochs: 3"})
    assert items == {"images/1.jpg": (None, CAT), "images/2.jpg": (None, [])}


@pytest.mark.parametrize(
    ("description", "more"),
    [
        ("train: images/a\nval: images/b", {}),
        ("train: [images/a]\nvalid:\n  - ./images/b/\ntest:", {}),
        ("train: ../images/a\nval: ../images/b\ntest: ../test/images", {}),
        ("path: /home/someone/pets\ntrain: images/a\nval: images/b", {}),
        ("path: ../datasets/pets\ntrain: images/a\nvalidation: images/b", {}),
        ("path: images\ntrain: a\nval: b", {}),
        ("train: C:\\sets\\pets\\images\\a\nval: /content/drive/pets/images/b", {}),
        ("train: one.txt\nval: two.txt", {"one.txt": "./images/a/1.jpg\n", "two.txt": "images/b/1.jpg\r\n\r\n"}),
        ("train: one.txt\nval: two.txt", {"one.txt": "D:\\x\\images\\a\\1.JPG", "two.txt": "data/images/b/1.jpg"}),
        ("train: images\nval: images/b", {"images/c/1.jpg": False, "labels/c/1.txt": False}),
    ],
)
def test_the_description_gives_the_parts_in_any_spelling(description, more, read):
    files = TWO_PARTS | {"images/c/1.jpg": None, "labels/c/1.txt": ROW, "data.yaml": description + NAMES} | more
    files = {name: content for name, content in files.items() if content is not False}
    for root in (".", "data.yaml"):
        items, skipped = read("yolo", files, root)
        assert items == {"images/a/1.jpg": ("train", CAT), "images/b/1.jpg": ("val", DOG)}
        assert ("images/c/1.jpg" in skipped) == ("images/c/1.jpg" in files)


def test_a_description_may_lie_outside_its_set(read):
    files = {f"sets/pets/{name}": content for name, content in TWO_PARTS.items()}
    files["cfg/pets.yaml"] = "path: ../sets/pets\ntrain: images/a\ntest: images/b" + NAMES
    assert list(read("yolo", files, "cfg/pets.yaml")[0].values()) == [("train", CAT), ("test", DOG)]


def test_training_images_that_stand_in_for_val_do_not_test(read):
    items, _ = read("yolo", TWO_PARTS | {"data.yaml": "train: images\nval: images" + NAMES})
    assert list(items.values()) == [("train", CAT), ("train", DOG)]


def test_cvats_darknet_archive(read):
    files = {"obj_train_data/1.jpg": None, "obj_train_data/1.txt": ROW, "obj.names": "cat\ndog\n"}
    files |= {"obj_x_data/1.jpg": None, "obj_x_data/1.txt": OTHER, "x.txt": "data/obj_x_data/1.jpg"}
    files |= {"obj.data": "classes = 2\ntrain = data/train.txt\nvalid = data/x.txt\nnames = data/obj.names\n"}
    items, skipped = read("yolo", files | {"train.txt": "data/obj_train_data/1.jpg"})
    assert (list(items.values()), skipped) == ([("train", CAT), ("val", DOG)], {})


def test_lists_alone_give_parts(read):
    items, _ = read("yolo", TWO_PARTS | {"train.txt": "images/a/1.jpg", "test.txt": "images/b/1.jpg"})
    assert [part for part, _ in items.values()] == ["train", "test"]


@pytest.mark.parametrize(
    "names",
    [
        {"classes.txt": "cat\ndog"},
        {"labels/classes.txt": "\ufeffcat\r\ndog\r\n", "predefined_classes.txt": "a\nb"},
        {"cfg/pets.names": "cat\ndog"},
        {"images/_darknet.labels": "cat\ndog"},
        {"labels.txt": "cat\ndog"},
        {"notes.json": {"categories": [{"id": 1, "name": "dog"}, {"id": 0, "name": "cat"}]}},
        {"dataset.yml": "names:\n  1: dog\n  0: cat", "classes.txt": "a\nb"},
    ],
)
def test_names_are_found_where_tools_keep_them(names, read):
    items, skipped = read("yolo", {"images/1.jpg": None, "labels/1.txt": f"{ROW}\n{OTHER}\n{ROW}"} | names)
    assert (items, skipped) == ({"images/1.jpg": (None, CAT + DOG)}, {})


def test_each_folder_has_its_own_list_of_classes(read):
    items, _ = read("yolo", TWO_PARTS | {"labels/a/classes.txt": "cat\ndog", "labels/b/classes.txt": "cat\nfox"})
    assert list(items.values()) == [(None, CAT), (None, [("fox", OTHER_BOX)])]


@pytest.mark.parametrize(
    ("shape", "keypoints"),
    [("kpt_shape: [2, 2]", ".1 .1 .9 .9"), ("kpt_shape: [1, 3]", "0 0 0"), ("", ".1 .1 2 0 0 0")],
)
def test_keypoints_are_not_an_outline(shape, keypoints, read):
    assert (
        read("yolo", {"1.jpg": None, "1.txt": f"{ROW} {keypoints}", "data.yaml": shape + NAMES})[0]["1.jpg"][1] == CAT
    )


def test_where_most_images_have_no_file_only_an_empty_one_marks_background(read):
    items, skipped = read("yolo", dict.fromkeys(f"{n}.jpg" for n in range(5)) | {"0.txt": ROW, "1.txt": ""})
    assert items == {"0.jpg": (None, [("0", BOX)]), "1.jpg": (None, [])}
    assert skipped.keys() == {"2.jpg", "3.jpg", "4.jpg"}


def test_a_part_without_labels_is_not_background(read):
    files = dict.fromkeys(["train/images/1.jpg", "train/images/2.jpg", "test/images/1.jpg"])
    items, skipped = read("yolo", files | {"train/labels/1.txt": ROW})
    assert (list(items), list(skipped)) == (["train/images/1.jpg", "train/images/2.jpg"], ["test/images/1.jpg"])


def test_images_that_were_not_labelled_in_yolos_way_are_not_background(read):
    files = dict.fromkeys([*(f"images/{n}.jpg" for n in range(4)), "new/1.jpg", "background/1.jpg"])
    files |= {
        "labels/0.txt": ROW,
        "labels/1.jpg.txt": ROW,
        "images/2.xml": "<annotation/>",
        "compose.yml": "a: 1\n---\nb:",
    }
    items, skipped = read("yolo", files)
    assert [path for path, (_, boxes) in items.items() if not boxes] == ["background/1.jpg", "images/3.jpg"]
    assert list(skipped) == ["images/2.jpg", "new/1.jpg"]


def test_a_word_within_a_name_makes_no_part(read):
    files = {
        f"{folder}/1.{suffix}": ROW if suffix == "txt" else None
        for folder in ("test_tubes", "train_station")
        for suffix in ("jpg", "txt")
    }
    assert [part for part, _ in read("yolo", files)[0].values()] == [None, None]


def test_folders_of_other_names_pair_within_their_part(read):
    files = {"img/train/1.jpg": None, "img/val/1.jpg": None, "txt/train/1.txt": ROW, "txt/val/1.txt": OTHER}
    assert list(read("yolo", files | {"data.yaml": NAMES})[0].values()) == [("train", CAT), ("val", DOG)]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"images/a/1.png": None}, r"1\.jpg or for .*1\.png"),
        ({"images/a/1.txt": OTHER}, r"labels/a/1\.txt and .*images/a/1\.txt"),
        ({"a.yaml": "names: [x, y]", "b.yaml": NAMES}, r"a\.yaml and .*b\.yaml"),
        ({"a.names": "x\ny", "classes.txt": "cat\ndog"}, r"a\.names and .*classes\.txt"),
        ({"data.yaml": "train: /x/train/images" + NAMES}, "not there"),
        ({"data.yaml": "kpt_shape: [2, 3]" + NAMES, "labels/a/1.txt": f"{ROW} .1 .1"}, "line 1.*6 values"),
        ({"labels/a/1.txt": "-1 .5 .5 .2 .2"}, "line 1"),
    ],
)
def test_two_readings_or_none_are_refused(files, message, read):
    with pytest.raises(InputError, match=message):
        read("yolo", TWO_PARTS | files)

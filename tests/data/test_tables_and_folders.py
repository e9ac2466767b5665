import pytest

import visrec_torch
from visrec_torch import InputError
from visrec_torch.data.formats.libsvm import read_libsvm_rows

IMAGES = dict.fromkeys(["images/1.jpg", "images/2.png"])
BOX = [10.5, 20, 60, 70]


@pytest.mark.parametrize(
    "text",
    [
        "filename,label\n1.jpg,a b\n2.png,no\n",
        "\ufeffsep=;\r\nMy labels;;\r\n;;\r\nClass;Image;\r\n a b ;images\\1.JPG;\r\nno;2.png;\r\n;;\r\n",
        'File Name\tClass ID\tClass Name\n"1.jpg"\t0\t"a b"\n2.png\t1\tno\n1.jpg\t0\ta b',
        ",id,animal\n0,1,a b\n1,2,no\n",
        "1.jpg,a b\n2.png,no",
        "id,location,label\n2,images/1.jpg,a\xa0b\n1,images/2.png,no",
        "scan,diagnosis\n1.jpg,a b\n2.png,no",
        "filename, a b, no\n1.jpg, 1, 0\n2.png, 0, 1",
        "id,path,label,notes\n7,/elsewhere/images/1.jpg,a b,\n8,C:\\images\\2.png,no,blurred",
    ],
)
def test_tables_of_labels_as_people_save_them(text, read):
    assert read("csv", IMAGES | {"a.csv": text}, "a.csv") == (
        {"images/1.jpg": (None, "a b"), "images/2.png": (None, "no")},
        {},
    )


@pytest.mark.parametrize(
    "text",
    [
        "filename,width,height,class,xmin,ymin,xmax,ymax\n1.jpg,100,80,x,10.5,20,60,70\n2.png,100,80,,,,,",
        "filename,width,height,class,xmin,ymin,xmax,ymax\n1.jpg,200,160,x,21,40,120,140\n2.png",
        "image;cell_type;XMin;XMax;YMin;YMax\n1.jpg;x;10,5;60;20;70\n2.png;;;;;",
        "image,x0,y0,x1,y1,cls,area\n1.jpg,10.5,20,60,70,x,9\n2.png",
        "image,x,y,width,height,label\n1.jpg,10.5,20,49.5,50,x\n2.png,,,,,",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\n"
        "x,10.5,20,49.5,50,1.jpg,100,80\n,,,,,2.png,100,80",
        "file,class,x_center,y_center,w,h\n1.jpg,x,0.3525,0.5625,0.495,0.625\n2.png,,,,,",
    ],
)
def test_tables_of_boxes(text, read):
    items, _ = read("csv", IMAGES | {"labels/a.csv": text}, "labels/a.csv")
    assert items == {"images/1.jpg": (None, [("x", BOX)]), "images/2.png": (None, [])}


def test_parts_by_a_column_or_by_tables(read):
    files = dict.fromkeys(["train/1.jpg", "test/1.jpg", "test/2.jpg"])
    expected = {"train/1.jpg": ("train", "a"), "test/1.jpg": ("test", "b")}
    files |= {"train.csv": "image,label\n1.jpg,a\n9.jpg,a", "test.csv": "image,label\n1.jpg,b\n2.jpg,"}
    items, skipped = read("csv", files | {"sample_submission.csv": "image,label\n2.jpg,a"})
    assert (items, skipped.keys()) == (expected, {"9.jpg", "test/2.jpg", "sample_submission.csv"})
    assert read("csv", {"all.txt": "image,label,split\n1.jpg,a,Training\n1.jpg,b,test"}, "all.txt")[0] == expected


@pytest.mark.parametrize("given", [{}, {"data.label": "target"}])
def test_a_table_without_the_label_column_is_unlabelled(given, read):
    files = dict.fromkeys(["train/1.jpg", "train/2.jpg", "train/3.jpg", "test/1.jpg"]) | {
        "test.csv": "image,sex\n1.jpg,F"
    }
    items, skipped = read(
        "csv", files | {"train.csv": "image,sex,target\n1.jpg,M,1.0\n2.jpg,F,1\n3.jpg,F,#N/A"}, **given
    )
    assert (list(items.values()), skipped.keys()) == ([("train", "1")] * 2, {"train/3.jpg", "test/1.jpg"})


def test_a_column_of_subjects(write):
    root = write(IMAGES | {"images/3.jpg": None, "a.csv": "file,patient,label\n1.jpg,p,a\n2.png,q,a\n3.jpg,p,b"})
    found = visrec_torch.check("csv", root / "a.csv", **{"data.subject": "patient"})
    assert [item["group"] for item in found["items"]] == [0, 1, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,label\n1.jpg,a\n1.jpg,b", "'a' .*line 2, and 'b' .*line 3"),
        ("file,label,class\n1.jpg,a,x\n2.png,a,y", "label or in class"),
        ("file,grade,sex\n1.jpg,0,F\n2.png,2,M", "one of grade, sex"),
        ("file,label\n1.jpg,cat\n2.png,Cat", "one class or two"),
        ('file,label\n1.jpg,"[{""x"": 1}]"', "JSON"),
        ("file,label\n1.jpg,a,b", "line 2 has more cells"),
        ("file,label,xmin,ymin\n1.jpg,a,1,2", "no whole box"),
        ("file,label,x1,y1,x2,y2\n1.jpg,a,1,2,n/a,9", "line 2: x2"),
        ("file;label;x1;y1;x2;y2\n1.jpg;a;1;2;1,234;9", "thousands or decimals"),
        ("1.jpg,10,20,30,40,a", "needs a header"),
        ("file,label,split\n1.jpg,a,train\n2.png,b,dev", "line 3: 'dev'"),
    ],
)
def test_a_table_with_two_readings_or_none_is_refused(text, message, read):
    with pytest.raises(InputError, match=message):
        read("csv", IMAGES | {"a.csv": text}, "a.csv")


@pytest.mark.parametrize(
    ("folders", "unlabelled"),
    [
        ({"train/{}": "train", "valid/{}": "val"}, "test/images"),
        ({"train/{}/images": "train"}, "val/images"),
        ({"train/{}": "train"}, "test1"),
        ({"archive/set/Training/{}": "train", "archive/set/Testing/{}": "test"}, "archive/set"),
        ({"seg_train/seg_train/{}": "train", "seg_test/seg_test/{}": "test"}, "seg_pred/seg_pred"),
        ({"pets_train/{}": "train", "pets_test/{}": "test"}, "pets_test/unknown"),
        ({"{}/train": "train", "{}/test": "test"}, "."),
        ({"a/b/c/{}": None}, "a"),
        ({"{}": None}, "copy/cat copy/dog"),
    ],
)
def test_archives_as_they_unpack(folders, unlabelled, read):
    expected = {
        f"{folder.format(name)}/1.jpg": (part, name) for folder, part in folders.items() for name in ("cat", "dog")
    }
    strays = [f"{folder}/1.jpg".removeprefix("./") for folder in unlabelled.split()]
    items, skipped = read("folder", dict.fromkeys([*expected, *strays]))
    assert (items, list(skipped)) == (expected, strays)


def test_classes_may_sound_like_parts(read):
    names = ["car", "test_tube", "train"]
    assert list(read("folder", dict.fromkeys(f"{name}/1.jpg" for name in names))[0].values()) == [
        (None, n) for n in names
    ]


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ("train test", "no class folders"),
        ("train/cat train/dog test/cats test/dogs", "none of those classes"),
        ("train/cat train/dog eval/cat eval/dog", "two parts or two classes"),
    ],
)
def test_parts_that_give_no_labels_are_refused(paths, message, read):
    with pytest.raises(InputError, match=message):
        read("folder", dict.fromkeys(f"{path}/1.jpg" for path in paths.split()))


@pytest.mark.parametrize(
    ("classes", "background"),
    [("empty_box negative_pole", "background"), ("empty full", "Negatives"), ("box", "empty"), ("car", "neg_images")],
)
def test_only_a_backgrounds_own_name_makes_cut_outs_background(classes, background, read):
    files = dict.fromkeys(f"{name}/1.jpg" for name in [*classes.split(), background])
    expected = {f"{name}/1.jpg": (None, [(name, [0, 0, 100, 80])]) for name in classes.split()}
    assert read("folder", files, experiment="hog_detector")[0] == expected | {f"{background}/1.jpg": (None, [])}


def test_libsvm_rows_of_another_width_are_refused_unless_they_are_rare(write, sample_run, tmp_path):
    def rows(width, count=30):
        return f"1 {' '.join(f'{column}:1' for column in range(1, width + 1))}\n" * count

    write({"wide": rows(120), "narrow": rows(2), "rare": rows(13) + rows(14, 1)})
    assert read_libsvm_rows(tmp_path / "rare", 13)[0].shape == (31, 13)
    for name, columns in (("wide", 120), ("narrow", 2)):
        with pytest.raises(InputError, match=f"{columns} columns, but the training rows had 6"):
            visrec_torch.predict(sample_run("svm").model, tmp_path / name)


def test_frames_outside_a_mot_file_do_not_test_and_one_longer_than_its_video_is_refused(write):
    from visrec_torch.data.video_dataset import read_video

    root = write(dict.fromkeys(f"frames/{n}.png" for n in range(1, 9)) | {"gt.txt": "2,1,5,5,9,9\n5,1,5,5,9,9"})
    assert list(read_video(root / "frames", labels=root / "gt.txt").test) == [2, 3, 4, 5]
    write({"gt.txt": "9,1,5,5,9,9"})
    with pytest.raises(InputError, match="has frame 9, but frames ends at 8"):
        read_video(root / "frames", labels=root / "gt.txt")

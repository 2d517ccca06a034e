"""Small sets in the forms that labelling tools write. Each holds one car at BOX in an image of 100 x 80."""
# ruff: noqa: E501

import json

import numpy as np
import pytest
from PIL import Image

from skysift.datasets import quads

BOX = [[10, 20], [50, 20], [50, 40], [10, 40]]
VOC = "<annotation>\n<object><name>car</name>{}</object></annotation>"
COCO = {"images": [{"id": 1, "file_name": "a.png"}], "categories": [{"id": 3, "name": "car"}]}
CVAT = (
    "<annotations><version>1.1</version><meta><job><labels><label><name>car</name><type>any</type></label>"
    "<label><name>cloudy</name><type>tag</type></label></labels></job></meta>\n{}</annotations>"
)
YOLO_LINE = "0 0.3 0.375 0.4 0.25\n"
YAML = {"data.yaml": "path: /elsewhere\ntrain: ../images\nnames: [car]\n"}
UPLOAD = "/data/upload/7/0a1b2c3d-a.png"
PERCENT = {"x": 10, "y": 25, "width": 40, "height": 25, "rotation": 0}
ORIGINAL = {"original_width": 100, "original_height": 80}
MINIMAL = [PERCENT | ORIGINAL | {"rectanglelabels": ["car"]}]


def coco(**annotation):
    return json.dumps(COCO | {"annotations": [{"image_id": 1, "category_id": 3, **annotation}]})


def features(rings, **members):
    rows = [{"type": "Feature", "properties": {"Class": "car"}, "geometry": polygon(ring)} for ring in rings]
    return json.dumps({"type": "FeatureCollection", "features": rows, **members})


def polygon(ring):
    return {"type": "Polygon", "coordinates": [ring]}


def tags(name, **values):
    return f"<{name}>{''.join(f'<{tag}>{value}</{tag}>' for tag, value in values.items())}</{name}>"


def cvat(shape):
    return CVAT.format(f'<image id="0" name="a.png" width="100" height="80">{shape}<tag label="cloudy"/></image>')


def labelme(*shapes, **members):
    document = {"shapes": [{"label": "car", **shape} for shape in shapes], "imagePath": "a.png", "imageData": None}
    return json.dumps(document | {"imageHeight": 80, "imageWidth": 100} | members)


def task(*values, image=UPLOAD):
    results = [{"id": "r1", "from_name": "label", "value": value, **ORIGINAL} for value in values]
    return json.dumps([{"id": 1, "annotations": [{"result": results}], "data": {"image": image}}])


BNDBOX = tags("bndbox", xmin=10, ymin=20, xmax=50, ymax=40)
POINTS = "".join(tags("pt", x=x, y=y) for x, y in BOX)
DATUMARO = {
    "categories": {"label": {"labels": [{"name": "car"}]}},
    "items": [
        {
            "id": "a",
            "annotations": [{"type": "bbox", "label_id": 0, "bbox": [20, 10, 20, 40], "attributes": {"rotation": 90}}],
            "image": {"path": "a.png", "size": [80, 100]},
        }
    ],
}
CREATE_ML = [
    {"image": "a.png", "annotations": [{"label": "car", "coordinates": {"x": 30, "y": 30, "width": 40, "height": 20}}]}
]

SETS = {  # the first file is the labels; the image is images/a.png unless IMAGES says otherwise
    "dota": {"labelTxt/a.txt": "imagesource:x\ngsd:null\n10 20 50 20 50 40 10 40 car 0\n"},
    "dota-1.5": {"labelTxt-v1.5/a.txt": "x1 y1 x2 y2 x3 y3 x4 y4 class\n10 40 50 40 50 20 10 20 car\n"},
    "dota-row-order": {"labelTxt/a.txt": "10 20 50 20 10 40 50 40 car 0\n"},
    "dota-in-labels": {"labels/a.txt": "10.0 20.0 50.0 20.0 50.0 40.0 10.0 40.0 car 0\n"},
    "dota-roboflow": {"train/labelTxt/a.txt": "10 20 50 20 50 40 10 40 car 0\n", **YAML},
    "vedai": {"annotation1024.txt": "00000007 30 30 0 10 50 50 10 20 20 40 40 001 1 0\n"},
    "vedai-per-image": {"00000007.txt": "30 30 0 1 1 0 10 50 50 10 20 20 40 40\n"},
    "yolo": {"labels/a.txt": YOLO_LINE, **YAML},
    "yolo-obb": {"labels/a.txt": "0 .1 .25 .5 .25 .5 .5 .1 .5\n", "classes.txt": "car\n"},
    "yolo-polygon": {"labels/a.txt": "0 .1 .25 .3 .3 .5 .25 .5 .5 .1 .5\n", **YAML},
    "yolo-pose": {"labels/a.txt": "0 .3 .375 .4 .25 .2 .3 2 .4 .3 2\n", "data.yaml": "val: images\nkpt_shape: [2, 3]\nnames: [car]"},
    "yolo-comment": {"labels/a.txt": YOLO_LINE, "classes.txt": "# classes\n0: car\n"},
    "yolo-cvat": {"labels/Train/a.txt": YOLO_LINE, "data.yaml": "Train: Train.txt\nnames: {0: car}\npath: .\n", "Train.txt": "data/images/Train/a.png\n"},
    "yolo-cvat-track": {"labels/job/a.txt": "0 .3 .375 .4 .25 12\n", "data.yaml": "job: job.txt\nnames: {0: car}\npath: .\n", "job.txt": "data/images/job/a.png\n"},
    "yolo-cvat-1.1": {"obj_train_data/a.txt": YOLO_LINE, "obj.data": "classes = 1\ntrain = data/train.txt\nnames = data/obj.names\nbackup = backup/\n", "obj.names": "car\n", "train.txt": "data/obj_train_data/a.png\n"},
    "yolo-darknet": {"train/a.txt": YOLO_LINE, "train/_darknet.labels": "car", "README.roboflow.txt": "Exported"},
    "yolo-label-studio": {"labels/99aabbcc__0a1b2c3d-a.txt": YOLO_LINE, "classes.txt": "car\n", "notes.json": '{"categories": []}'},
    "yolo-anylabeling": {"labels/a.txt": YOLO_LINE, "classes.txt": "car\n"},
    "coco": {"annotations.json": coco(bbox=[10, 20, 40, 20])},
    "coco-cvat": {"annotations/instances_default.json": coco(bbox=[20, 10, 20, 40], attributes={"rotation": 90})},
    "coco-polygon": {"labels.json": coco(segmentation=[[10, 20, 30, 25, 50, 20], [50, 40, 30, 35, 10, 40]])},
    "coco-two-points": {"annotations.json": coco(bbox=[10, 20, 40, 20], segmentation=[[10, 20, 50, 40]])},
    "coco-cvat-mask": {"annotations.json": coco(iscrowd=1, segmentation={"counts": [820, *[20, 60] * 40], "size": [80, 100]}, attributes={"occluded": False})},
    "coco-anylabeling": {"annotations/coco_detection.json": coco(bbox=[10, 20, 40, 20])},
    "coco-roboflow": {"train/_annotations.coco.json": coco(bbox=[10, 20, 40, 20]).replace('"name": "car"}', '"name": "car", "supercategory": "cars"}, {"id": 0, "name": "cars", "supercategory": "none"}')},
    "voc": {"Annotations/a.xml": VOC.format(BNDBOX)},
    "voc-rotated": {"Annotations/a.xml": VOC.format(tags("robndbox", cx=30, cy=30, w=20, h=40, angle=np.pi / 2))},
    "voc-cvat": {"Annotations/site/a.xml": VOC.format(BNDBOX), "ImageSets/Main/Train.txt": "site/a\n", "ImageSets/Main/car_Train.txt": "site/a 1\n"},
    "labelme-xml": {"default/a.xml": VOC.format(f"<deleted>0</deleted><polygon>{POINTS}<username/></polygon>")},
    "cvat": {"annotations.xml": cvat('<box label="car" xtl="20" ytl="10" xbr="40" ybr="50" rotation="90"/>')},
    "cvat-polygon": {"annotations.xml": cvat('<polygon label="car" points="10,20;30,25;50,20;50,40;10,40"/>')},
    "cvat-ellipse": {"annotations.xml": cvat('<ellipse label="car" cx="30" cy="30" rx="20" ry="10"/>')},
    "cvat-mask": {"annotations.xml": cvat('<mask label="car" rle="0, 800" left="10" top="20" width="40" height="20"/>')},
    "cvat-video": {"annotations.xml": CVAT.format('<track id="0" label="car"><box frame="3" outside="0" xtl="10" ytl="20" xbr="50" ybr="40"/><box frame="4" outside="1" xtl="1" ytl="2" xbr="5" ybr="4"/></track>')},
    "datumaro": {"annotations/default.json": json.dumps(DATUMARO)},
    "labelme": {"images/a.json": labelme({"shape_type": "rectangle", "points": [[50, 40], [10, 20]]})},
    "labelme-apart": {"annotations/a.json": labelme({"points": BOX}, imagePath="..\\photos\\a.png")},
    "labelme-group": {"a.json": labelme({"points": BOX[:3], "group_id": 1}, {"points": BOX[1:], "group_id": 1})},
    "anylabeling": {"a.json": labelme({"shape_type": "rotation", "points": BOX, "direction": 0}), "classes.txt": "car"},
    "label-studio": {"project-7.json": task(PERCENT | {"rectanglelabels": ["car"]})},
    "label-studio-turned": {"p.json": task({"x": 50, "y": 25, "width": 20, "height": 50, "rotation": 90}, {"labels": ["car"]})},
    "label-studio-polygon": {"p.json": task({"points": [[10, 25], [50, 25], [50, 50], [10, 50]], "polygonlabels": ["car"]}, image="/data/local-files/?d=my%20site/a.png")},
    "label-studio-min": {"p.json": json.dumps([{"image": UPLOAD, "label": MINIMAL, "annotation_id": 1}])},
    "label-studio-csv": {"p.csv": 'annotation_id,image,label\n1,{},"{}"\n'.format(UPLOAD, json.dumps(MINIMAL).replace('"', '""'))},
    "create-ml": {"train/_annotations.createml.json": json.dumps(CREATE_ML)},
    "tensorflow-csv": {"train/_annotations.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\n\na.png,100,80,car,10,20,50,40\n"},
    "retinanet-csv": {"train/_annotations.csv": "a.png,10,20,50,40,car\n"},
    "keras": {"train/_annotations.txt": "a.png 10,20,50,40,0\n", "train/_classes.txt": "car\n"},
    "geojson": {"a.geojson": features([[*BOX, BOX[0]]])},
}  # fmt: skip
IMAGES = {
    **dict.fromkeys(("vedai", "vedai-per-image"), "00000007_co.png"),
    **dict.fromkeys(("yolo-anylabeling", "coco-anylabeling", "labelme-apart"), "photos/a.png"),
    **dict.fromkeys(
        ("yolo-darknet", "coco-roboflow", "create-ml", "tensorflow-csv", "retinanet-csv", "keras"), "train/a.png"
    ),
    **dict.fromkeys(("labelme-group", "anylabeling"), "a.png"),
    "dota-roboflow": "train/images/a.png",
    "yolo-cvat": "images/Train/a.png",
    "yolo-cvat-track": "images/job/a.png",
    "yolo-cvat-1.1": "obj_train_data/a.png",
    "voc-cvat": "JPEGImages/site/a.png",
    "labelme-xml": "default/a.png",
    "cvat-video": "images/frame_000003.PNG",
    "datumaro": "images/default/a.png",
}


def write(root, files, images=("images/a.png",)):
    for name in (*files, *images):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (root / name).write_bytes(content.encode())
    for shade, name in enumerate(images, 1):
        Image.new("RGB", (100, 80), (shade, 0, 0)).save(root / name)
    return root


def write_set(root, kind):
    return write(root, SETS[kind], [IMAGES.get(kind, "images/a.png")])


def assert_one_car(dataset):
    (scene,) = dataset.scenes
    assert (dataset.classes[:1], scene.names.tolist(), scene.difficult.tolist()) == (("car",), ["car"], [False])
    np.testing.assert_allclose(quads.extents(scene.corners), [[10, 20, 50, 40]], atol=1e-3)
    assert quads.areas(scene.corners) == pytest.approx([800], abs=0.1)


def counted(dataset):
    """The count in each note, by what it is about."""
    return {
        problem: int(rest.split()[0])
        for problem, _, rest in (n.partition(": ") for n in dataset.notes)
        if rest[:1].isdigit()
    }

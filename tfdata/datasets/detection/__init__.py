"""Images with their objects: COCO, Pascal VOC and YOLO, which all give the same entries."""

"""COCO's annotation files, with boxes and masks."""

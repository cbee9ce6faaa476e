"""`tfds:NAME`: a labelled image data set that TensorFlow Datasets has already prepared."""

import numpy as np

from zoo.data.images import ImageSet, Labelled, check_size, conform
from zoo.errors import Refusal

PARTS = {"train": "train", "validation": "val", "test": "test"}


def read(name: str, size: tuple[int, int] | None) -> ImageSet:
    """Reads from `$TFDS_DATA_DIR`. It needs no TensorFlow and touches no network."""
    prepare = (
        "Install both with `pip install tensorflow-datasets tensorflow`, then prepare the data "
        f"with `tfds build {name} --file_format array_record`."
    )
    try:
        import tensorflow_datasets as tfds

        builder = tfds.builder(name, try_gcs=False)
        parts = [part for part in PARTS if part in builder.info.splits]
        sources = {part: builder.as_data_source(part) for part in parts}
    except Exception as error:  # a broken TFDS or TensorFlow fails in many ways; so does a name
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise Refusal(f"TensorFlow Datasets cannot read {name!r}: {cause}\n{prepare}") from None
    if not sources:
        raise Refusal(f"The data set tfds:{name} has not been prepared.\n{prepare}")
    features = builder.info.features
    if "image" not in features or "label" not in features:
        raise Refusal(f"tfds:{name} needs the features image and label. It has {list(features)}.")
    if not isinstance(features["label"], tfds.features.ClassLabel):
        raise Refusal(f"The labels of tfds:{name} are not classes but {features['label']}.")
    height, width, channels = features["image"].shape
    if size is None and None in (height, width):
        raise Refusal(f"The images of tfds:{name} differ in size. Choose one with --image-size.")
    height, width = size or (height, width)
    shape = height, width, channels or 3
    check_size(sum(map(len, sources.values())), shape)

    labelled = {}
    for part, source in sources.items():
        pixels, labels = np.empty((len(source), *shape), np.uint8), np.empty(len(source), np.int32)
        for i, example in enumerate(source):
            pixels[i], labels[i] = conform(example["image"][None], shape)[0], example["label"]
        if labels.min() >= 0:  # a test split whose labels are withheld has -1 throughout
            labelled[PARTS[part]] = Labelled(pixels, labels)
    return ImageSet(labelled, tuple(features["label"].names))

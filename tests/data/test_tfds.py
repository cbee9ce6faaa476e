import sys

import numpy as np
import pytest
from PIL import Image

import zoo
from tests.helpers import python, stripes


@pytest.mark.skipif(sys.platform != "linux", reason="TFDS installs array_record on Linux only")
def test_prepared_data_reads_without_tensorflow():
    import tensorflow_datasets as tfds

    images, labels = stripes(12, (8, 8, 3))

    class Stripes(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")
        pkg_dir_path = tfds.core.Path(".")

        def _info(self):
            label = tfds.features.ClassLabel(names=["top", "second", "third"])
            features = {"image": tfds.features.Image(shape=(8, 8, 3)), "label": label}
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, _):
            return {"train": self._generate_examples(9), "test": self._generate_examples(12)}

        def _generate_examples(self, count):
            for i in range(count):
                yield i, {"image": Image.fromarray(images[i]), "label": labels[i]}

    offline = tfds.download.DownloadConfig(try_download_gcs=False)
    with pytest.raises(zoo.Refusal, match=r"(?s)not been prepared.*tfds build stripes"):
        zoo.load_data("tfds:stripes")
    Stripes(file_format="array_record").download_and_prepare(download_config=offline)
    test = zoo.load_data("tfds:stripes")["test"]
    order = np.argsort([image.tobytes() for image in test["image"]])
    want = np.argsort([image.tobytes() for image in images])
    np.testing.assert_array_equal(test["image"][order], images[want])
    np.testing.assert_array_equal(test["label"][order], labels[want])


def test_a_broken_tfds_refuses_only_tfds_requests():
    code = """
import sys
sys.modules["tensorflow_datasets"] = sys.modules["tensorflow"] = None
from zoo.cli import run
assert run(["train", "--model", "convnet", "--preset", "tiny", "--steps", "1"]) == 0
assert run(["train", "--model", "convnet", "--data", "tfds:mnist"]) == 2
"""
    assert "pip install tensorflow-datasets" in python(code).stderr

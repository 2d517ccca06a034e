import pytest

from skysift.errors import ModelError
from skysift.zoo import catalog


@pytest.mark.parametrize(
    "given, needed, reason",
    [
        (catalog.WEIGHTS_FILE, catalog.FLOAT_FILE, "is a skysift checkpoint, and this needs an ONNX model"),
        (catalog.INT8_FILE, catalog.WEIGHTS_FILE, "is an ONNX model, and this needs a skysift checkpoint"),
    ],
)
def test_a_sound_file_of_the_wrong_kind_is_not_called_damaged(given, needed, reason):
    run = catalog.locate("vhr10")
    with pytest.raises(ModelError, match=reason):
        catalog.file_of(run / given, needed)
    assert catalog.file_of(run / needed, needed) == catalog.file_of(run, needed) == run / needed

from policygrad.extras import create_missing_extra_error


def test_the_error_for_a_missing_extra_names_its_packages():
    assert str(create_missing_extra_error("onnx", "onnx")).endswith('pip install "onnx>=1.20"')

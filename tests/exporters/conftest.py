import os

# These tests import ONNX Runtime themselves, before hfjax can turn its telemetry off.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

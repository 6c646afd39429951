"""Cloud Storage on loopback, from the gcp-storage-emulator package."""

import contextlib
import json

import portpicker
from gcp_storage_emulator.exceptions import NotFound
from gcp_storage_emulator.handlers import objects
from gcp_storage_emulator.server import HANDLERS, create_server


def _with_generation(handler):
    """The real service names an object's generation in each download, and TensorStore needs it."""

    def handle(request, response, storage, *args, **kwargs):
        with contextlib.suppress(NotFound):
            found = storage.get_file_obj(request.params["bucket_name"], request.params["object_id"])
            response["x-goog-generation"] = found["generation"]
        handler(request, response, storage, *args, **kwargs)

    return handle


for _, methods in HANDLERS:
    if methods.get("GET") in (objects.get, objects.download):
        methods["GET"] = _with_generation(methods["GET"])


@contextlib.contextmanager
def emulated():
    """Serves gs://bucket, and gives the environment that points every client library at it."""
    port = portpicker.pick_unused_port()
    url = f"http://127.0.0.1:{port}"
    with create_server("127.0.0.1", port, in_memory=True, default_bucket="bucket"):
        yield {
            "STORAGE_EMULATOR_HOST": url,
            "FSSPEC_GCS": json.dumps({"token": "anon"}),
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
            "GOOGLE_APPLICATION_CREDENTIALS": "/nonexistent",
            "CLOUD_STORAGE_EMULATOR_ENDPOINT": url,
            "TENSORSTORE_GCS_BACKEND": "gcs",
            "TENSORSTORE_GCS_HTTP_URL": url,
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
            "GCE_METADATA_ROOT": url.removeprefix("http://"),
            "GCE_METADATA_HOST": url.removeprefix("http://"),
            "EPATH_USE_TF": "false",
        }

import json

from tdtutor.cli.start import PREBUILT


def test_the_bundle_has_the_files_that_it_loads():
    """Their names change with each build, so a commit can drop the old and miss the new."""
    bundle = PREBUILT / "tdtutor"
    package = json.loads((bundle / "package.json").read_text())
    entry = (bundle / package["jupyterlab"]["_build"]["load"]).read_text()
    hashes = [path.name.split(".")[1] for path in bundle.glob("static/[0-9]*.js")]
    assert len(hashes) == 2  # the code and the styles
    assert all(digest in entry for digest in hashes)

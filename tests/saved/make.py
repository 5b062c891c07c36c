"""Writes the folder of the current model format: `python -m tests.saved.make`.

Run it when the format's number changes. A new folder starts with the manifest and the data of the
one before. Only models that a folder lacks are fitted, so add a method by a line in the newest
manifest. A model that is there never changes.
"""

import shutil

from stgraph.io.model_file import FORMAT
from tests.saved.cases import HERE, cases


def main():
    folder, before = HERE / f"format-{FORMAT}", HERE / f"format-{FORMAT - 1}"
    if not folder.exists():
        shutil.copytree(before / "data", folder / "data")
        shutil.copy(before / "manifest.json", folder)
    for case in cases(folder):
        if not case.path.exists():
            model = case.fit()
            model.save(case.path)
            case.record()
            print(f"{case}: {model.chosen_}, {case.path.stat().st_size:,} bytes", flush=True)


if __name__ == "__main__":
    main()

"""A MkDocs hook that lays the site out like the repository, so that links work in both."""

from pathlib import Path

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parent.parent
FOLDERS = ("docs", "examples", "ppmarl", "protocols", "tests", "usecases")
SUFFIXES = (".md", ".css", ".gif", ".png", ".svg", ".json", ".py", ".toml")


def on_files(files, config):
    paths = [ROOT / "LICENSE", ROOT / "pyproject.toml", *ROOT.glob("*.md")]
    paths += (ROOT / "deploy").iterdir()
    paths += [x for name in FOLDERS for x in (ROOT / name).rglob("*") if x.suffix in SUFFIXES]
    ours = [
        File(str(path.relative_to(ROOT)), str(ROOT), config.site_dir, config.use_directory_urls)
        for path in paths
    ]
    return Files([*(file for file in files if file.src_dir != config.docs_dir), *ours])

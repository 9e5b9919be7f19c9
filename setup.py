"""Build the package from the metadata in settings.ini."""

from configparser import ConfigParser
from pathlib import Path

from setuptools import find_packages, setup

project_root = Path(__file__).parent
parser = ConfigParser()
parser.read_string((project_root / "settings.ini").read_text(encoding="utf-8"))
settings = parser["DEFAULT"]
package_name = settings["lib_path"]
extras = ["lab", "test", "ctranslate2", "transformers", "bench"]

setup(
    name=settings["lib_name"],
    version=settings["version"],
    description=settings["description"],
    long_description=(project_root / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    author=settings["author"],
    keywords=settings["keywords"].split(),
    license=settings["license"],
    python_requires=f">={settings['min_python']}",
    packages=find_packages(include=[package_name, f"{package_name}.*"]),
    package_data={package_name: ["py.typed", "assets/*", "assets/*/*"]},
    install_requires=settings["requirements"].split(),
    extras_require={extra: settings[f"{extra}_requirements"].split() for extra in extras},
    entry_points={
        "console_scripts": settings["console_scripts"].split(),
        "nbdev": [f"{package_name}={package_name}._modidx:d"],
    },
)

"""Package layout. `configs/` stays at the top of the repository and ships in the wheel as `ppal/configs`."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["ppal", "ppal.*"]), "ppal.configs"],
    package_dir={"ppal.configs": "configs"},
    package_data={"ppal": ["py.typed"], "ppal.configs": ["*/*.py"], "ppal.report": ["templates/*"]},
    include_package_data=False,
)

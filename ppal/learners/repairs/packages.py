"""MMEngine and mmcv look for packages with `pkgutil.find_loader` and `pkg_resources`, and neither exists any more."""

import pkgutil
from importlib import import_module
from importlib.abc import Loader
from importlib.util import find_spec
from pathlib import Path


def find_loader(name: str) -> Loader | None:
    spec = find_spec(name)
    return spec.loader if spec else None


def is_installed(package: str) -> bool:
    spec = find_spec(package)
    return bool(spec and spec.origin)


def get_installed_path(package: str) -> str:
    spec = find_spec(package)
    if not (spec and spec.origin):
        raise ModuleNotFoundError(f"the package {package} is not installed")
    return str(Path(spec.origin).parent)


vars(pkgutil).update(find_loader=find_loader)
for _name in ("utils.package_utils", "utils", "config.config", "hub.hub"):  # each binds the functions as it is imported
    vars(import_module(f"mmengine.{_name}")).update(is_installed=is_installed, get_installed_path=get_installed_path)

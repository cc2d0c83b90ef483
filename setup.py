"""What pyproject.toml cannot say: the top-level recipes are shipped inside the package."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["fairseq_ot*"]), "fairseq_ot.configs"],
    package_dir={"fairseq_ot.configs": "configs"},
    package_data={"": ["*.yaml", "*/*.yaml", "*.html", "*.css"]},
    include_package_data=False,
)

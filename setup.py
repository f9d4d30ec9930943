"""Ships templates/ inside the package, which pyproject.toml cannot say. Dataflow also stages this file."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["pipeline", "pipeline.*"]), "pipeline.templates"],
    package_dir={"pipeline.templates": "templates"},
    package_data={
        "pipeline.templates": ["*/*"],
        "pipeline.tables": ["schemas/*.json"],
        "pipeline.tables.views": ["*.sql", "upgrade/*.sql"],
        "pipeline.agent": ["*.service"],
        "pipeline.embedded.watch": ["*.service"],
    },
    include_package_data=False,
)

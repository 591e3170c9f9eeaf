"""Builds the manual from the project's root: `sphinx-build -W -c docs . build/manual`."""

project = "pc-plugins"
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**", "third_party/README.md"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
default_role = "code"
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_default_options = {"members": True}
napoleon_use_ivar = True

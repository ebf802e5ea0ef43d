"""Sphinx's settings for the API reference, which `make docs` builds from the docstrings."""

project = "zerogap"
extensions = ["sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc"]
templates_path = ["_templates"]
exclude_patterns = ["_templates"]
default_role = "py:obj"

html_theme = "furo"
html_title = "zerogap: API reference"
html_show_copyright = False

add_module_names = False
autodoc_typehints = "none"  # The docstrings give the types and shapes.
autodoc_member_order = "groupwise"
autosummary_ignore_module_all = False
autosummary_imported_members = True
numpydoc_show_class_members = False

"""Sphinx configuration of the manual and the API reference."""

project = "tanoak"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3
napoleon_google_docstring = False
# Lists attributes as fields, which cannot collide with properties of the same name.
napoleon_use_ivar = True
# Keeps the trailing underscore of fitted attributes.
strip_signature_backslash = True
default_role = "code"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_default_options = {"members": True, "inherited-members": "object, tuple, ValueError"}


def skip_sklearn_members(app, what, name, member, skip, options):
    """Omit inherited scikit-learn methods, whose docstrings link to scikit-learn's own manual."""
    return True if str(getattr(member, "__module__", "")).startswith("sklearn.") else None


def setup(app):
    app.connect("autodoc-skip-member", skip_sklearn_members)

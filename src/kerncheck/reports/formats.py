"""The formats of a report. pytest imports this on every run."""

FORMATS = {
    "json": "Also write a JSON report.",
    "junit": "Also write JUnit XML.",
    "markdown": "Also write a comment for a pull request.",
    "html": "Also write a page with heat maps.",
}
"""Each with its flag's help. Except for JSON, a format is the `render` of the module so named."""

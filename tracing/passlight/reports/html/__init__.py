"""The offline report: one HTML file, built from the templates, styles and scripts here.

The page shows the views that the commands print, and computes no figure of its own. Each part has
a template, and a module where a view has to be arranged first. All text is written by the
templates, which escape it; the scripts only show, hide and move it. The one exception is the
timeline, whose bars come as JSON and are written with `textContent`.
"""

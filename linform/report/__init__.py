"""One table model rendered to text, HTML, LaTeX, Markdown and Excel; and plots."""

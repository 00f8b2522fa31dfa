"""Results as terminal text, HTML, Markdown and JUnit XML."""

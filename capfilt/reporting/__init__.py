"""RUN/report.html: what was kept and dropped, in one file."""

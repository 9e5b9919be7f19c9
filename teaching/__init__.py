"""Material generated from the chapters: nbgrader assignments, and the stand-alone model file."""

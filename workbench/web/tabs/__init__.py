"""One package for each tab of the page, and for each large panel."""

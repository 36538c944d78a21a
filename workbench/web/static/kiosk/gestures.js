// Menus and dragging lead away from the page, and the clipboard would outlive the reset.
for (const type of ["contextmenu", "dragstart", "copy", "cut"]) {
  addEventListener(type, (event) => event.preventDefault(), { capture: true });
}
// Plotly takes a swipe for a zoom, and a chart can fill a small screen, leaving nowhere to scroll from.
addEventListener("touchstart", (event) => {
  if (event.target.closest?.(".js-plotly-plot")) event.stopPropagation();
}, { capture: true, passive: true });

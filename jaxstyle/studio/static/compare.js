// The divider between the content and the result.
import { $, clamp } from "./dom.js";
import { isHorizontalDrag } from "./sliders.js";

const [stage, handle] = [$("#stage"), $("#compare")];
let press = null;

function setDivider(percent) {
  handle.ariaValueNow = Math.round(clamp(percent, 0, 100));
  stage.style.setProperty("--split", `${clamp(percent, 0, 100)}%`);
}

/** Moves the divider aside if it would hide the effect of a change. */
export function revealResult() {
  if (!press && handle.ariaValueNow > 60) setDivider(0);
}

stage.addEventListener("pointerdown", (event) => {
  press = event.button || event.target.id === "mask" ? null : event;
  if (press) stage.setPointerCapture(event.pointerId);
});
stage.addEventListener("pointermove", (event) => {
  if (!press || !(press.isDragging ||= isHorizontalDrag(press, event))) return;
  const { left, width } = stage.getBoundingClientRect();
  setDivider((100 * (event.clientX - left)) / width);
});
for (const type of ["pointerup", "pointercancel"]) stage.addEventListener(type, () => (press = null));
handle.addEventListener("keydown", (event) => {
  const step = { ArrowLeft: -5, ArrowRight: 5, Home: -100, End: 100 }[event.key];
  if (!step) return;
  event.preventDefault();
  setDivider(+handle.ariaValueNow + step);
});

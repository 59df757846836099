// Sliders that show their value, and that a scrolling finger does not move.

export const isHorizontalDrag = (start, event) => Math.abs(event.clientX - start.clientX) > Math.max(6, Math.abs(event.clientY - start.clientY));

export function renderSliderValue({ value, parentNode: { dataset: { unit = "" } }, nextElementSibling: output }) {
  output.textContent = `${unit === "%" ? Math.round(100 * value) : value}${unit}`;
}

/** Calls `onMove` for each new value, and `onEnd(byKey)` when the slider is released. */
export function watchSlider(slider, onMove, onEnd) {
  let isPressed = false;
  // The browser moves the thumb as soon as a finger lands. That value is deferred until the finger slides or lifts.
  let touch = null;
  const applyDeferredValue = () => {
    const value = touch?.deferredValue;
    touch = null;
    if (value === undefined) return;
    slider.value = value;
    onMove();
  };
  slider.addEventListener("pointerdown", (event) => {
    isPressed = true;
    touch = event.pointerType === "mouse" ? null : { start: event, value: slider.value };
  });
  slider.addEventListener("pointermove", (event) => touch && isHorizontalDrag(touch.start, event) && applyDeferredValue());
  slider.addEventListener("input", () => {
    if (touch) return void ([touch.deferredValue, slider.value] = [slider.value, touch.value]);
    onMove();
    if (!isPressed) onEnd(true);
  });
  addEventListener("pointerup", () => {
    if (!isPressed) return;
    applyDeferredValue();
    isPressed = false;
    onEnd(false);
  });
  // The browser has taken the touch for a scroll. Values stay deferred until the finger lifts.
  slider.addEventListener("pointercancel", () => {
    isPressed = false;
    if (!touch) onEnd(false);
  });
  for (const type of ["touchend", "touchcancel", "keydown"]) slider.addEventListener(type, () => (touch = null));
}

// The mask tools: brushing on the result, and the buttons and hints of both masks.
import { $, $$, computeHash, roundTo, saveFile } from "./dom.js";
import { drawMask, drawStroke, exportMask, getMaskPrefix, MASK_KINDS, readMask } from "./masks.js";
import { deleteKeys } from "./store.js";

const [canvas, brushTip] = [$("#mask"), $("#brush-tip")];
const getSection = (kind) => $(`[data-mask="${kind}"]`);

function getHints(kind, { inverted, faces }) {
  if (kind === "detail_mask") {
    return {
      section: `${faces ? "Faces stay clear at any abstraction. Brush over anything else that should." : "Brush over what should stay clear at any abstraction."} It is still painted.`,
      brush: "Brush over what should stay clear",
      erase: "Erase where the detail may dissolve",
    };
  }
  return inverted
    ? { section: "Inverted: only what you brush is painted. The rest stays as it is in the photo.", brush: "Brush over what should be painted", erase: "Erase what should stay a photo" }
    : { section: "Brush over a person, or anything else that should stay as it is in the photo.", brush: "Brush over what should stay a photo", erase: "Erase what should be painted again" };
}

export class MaskEditor {
  #toolButton = null;
  #stroke = null;
  #drawnHash;

  constructor(store, library) {
    Object.assign(this, { store, library });
    for (const [kind, { flag }] of Object.entries(MASK_KINDS)) {
      const addAction = (action, listener) => $(`[data-action="${action}"]`, getSection(kind)).addEventListener("click", listener);
      for (const tool of ["brush", "erase"]) addAction(tool, ({ currentTarget }) => this.#selectTool(currentTarget === this.#toolButton ? null : currentTarget));
      addAction("toggle", () => store.commitChange({ [this.#getPrefix(kind) + flag]: !this.#readMask(kind)[flag] || null }));
      addAction("clear", () => store.commitChange(deleteKeys(store.values, this.#getPrefix(kind))));
      addAction("save", async () => {
        const { blob, name } = exportMask(kind, this.#readMask(kind), this.#content);
        saveFile(await blob, name);
      });
    }
    $("#masking button").addEventListener("click", () => this.#selectTool(null));
    addEventListener("keydown", ({ key }) => key === "Escape" && this.#selectTool(null));
    canvas.addEventListener("pointerdown", (event) => this.#startStroke(event));
    canvas.addEventListener("pointermove", (event) => event.isPrimary && this.#movePointer(event));
    canvas.addEventListener("pointerleave", () => (brushTip.hidden = true));
    canvas.addEventListener("lostpointercapture", (event) => event.isPrimary && this.#endStroke());
    store.addListener(() => this.#render());
  }

  get #content() {
    return this.library.getImage(this.store.values, "photo");
  }

  get #kind() {
    return this.#toolButton?.closest("[data-mask]").dataset.mask;
  }

  get #brushSize() {
    return +$('[type="range"]', getSection(this.#kind)).value;
  }

  #getPrefix(kind) {
    return getMaskPrefix(this.#content.id, kind);
  }

  #readMask(kind) {
    return readMask(this.store.values, this.#content, kind);
  }

  #selectTool(button) {
    this.#endStroke();
    this.#toolButton = button;
    brushTip.hidden = true;
    this.#render();
  }

  #startStroke(event) {
    if (event.button || !event.isPrimary) return;
    canvas.setPointerCapture(event.pointerId);
    this.#stroke = { brush: this.#toolButton.dataset.action === "brush", size: this.#brushSize, points: [] };
    this.store.stageChange({});
    this.#movePointer(event);
  }

  #movePointer({ clientX, clientY }) {
    const { left, top, width, height } = canvas.getBoundingClientRect();
    const [x, y, size] = [clientX - left, clientY - top, this.#brushSize * Math.sqrt(width * height)];
    Object.assign(brushTip.style, { left: `${x}px`, top: `${y}px`, width: `${0.8 * size}px` });
    brushTip.hidden = false;
    if (!this.#stroke) return;
    const { points } = this.#stroke;
    const last = points.at(-1);
    if (last && Math.hypot(x - last[0] * width, y - last[1] * height) < size / 10) return;
    points.push([roundTo(x / width, 4), roundTo(y / height, 4)]);
    drawStroke(canvas.getContext("2d"), this.#kind, this.#readMask(this.#kind), this.#stroke, points.length - 1);
  }

  #endStroke() {
    const stroke = this.#stroke;
    this.#stroke = null;
    if (stroke) this.store.commitChange({ [this.#getPrefix(this.#kind) + Date.now()]: stroke });
  }

  #render() {
    if (this.#toolButton?.closest("[hidden]")) [this.#toolButton, this.#stroke] = [null, null];
    for (const button of $$('[data-action="brush"], [data-action="erase"]')) button.ariaPressed = button === this.#toolButton;
    canvas.hidden = $("#masking").hidden = !this.#toolButton;
    for (const kind of Object.keys(MASK_KINDS)) {
      const [section, mask] = [getSection(kind), this.#readMask(kind)];
      const hints = getHints(kind, mask);
      $(".hint", section).textContent = hints.section;
      $('[data-action="toggle"]', section).ariaPressed = mask.inverted ?? !mask.skipsFaces;
      $('[data-action="clear"]', section).disabled = $('[data-action="save"]', section).hidden = !mask.strokes.length && !mask.inverted;
      if (kind !== this.#kind) continue;
      $("#masking span").textContent = hints[this.#toolButton.dataset.action];
      const hash = computeHash(JSON.stringify([this.#content.id, kind, mask]));
      if (hash !== this.#drawnHash) drawMask(canvas, kind, mask, this.#content);
      this.#drawnHash = hash;
    }
  }
}

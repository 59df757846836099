// A strip of four previews that differ in one control. They are computed while the main preview is idle.
import { fetchPreview } from "./api.js";
import { $$ } from "./dom.js";
import { changePose, getPose } from "./pose.js";
import { cachePreview, planSteps, previewCache } from "./preview.js";
import { showError } from "./status.js";
import { applyChange } from "./store.js";

const [optionButtons, tiles] = [$$("#variant-options button"), $$("#variant-strip button")];
const formatPercent = (value) => `${100 * value}%`;

export class Variants {
  #option = null;
  #running = null;

  constructor(store, library, builder, preview) {
    Object.assign(this, { store, library, builder, preview });
    for (const button of optionButtons) button.addEventListener("click", () => this.#selectOption(button.dataset.option === this.#option ? null : button.dataset.option));
    tiles.forEach((tile, index) => tile.addEventListener("click", () => store.commitChange(this.#listVariants()[index].change)));
    store.addListener(() => this.#update());
    preview.addEventListener("busychange", () => this.#update());
  }

  #selectOption(option) {
    this.#option = option;
    for (const tile of tiles) tile.firstElementChild.removeAttribute("src");
    this.#update();
  }

  /** Picking one of the variants leaves the list as it is. */
  #listVariants() {
    const { values } = this.store;
    const [content, style] = ["photo", "painting"].map((role) => this.library.getImage(values, role));
    const createVariants = (choices, formatLabel) => choices.map((value) => ({ change: { [this.#option]: value }, label: formatLabel(value) }));
    switch (this.#option) {
      case "rotate": {
        const offset = (Math.round(getPose(values, style).rotate) + 360) % 90;
        return [0, 90, 180, 270].map((angle) => {
          const change = changePose(values, style, { rotate: offset + angle });
          return { change, label: `${getPose(change, style).rotate}°` };
        });
      }
      case "seed":
        return createVariants([0, 1, 2, 3].map((index) => values.seed - (values.seed % 4) + index), (seed) => `Seed ${seed}`);
      case "stroke":
        return createVariants(this.builder.isRefined(values) || content.finestStroke <= 0.5 ? [0.5, 1, 2, 3] : [1, 1.5, 2, 3], (stroke) => `${stroke}×`);
      case "abstraction":
        return createVariants([0, 0.5, 0.75, 1], formatPercent);
      case "texture":
        return createVariants([0.5, 1, 1.5, 2], formatPercent);
      default:
        return [];
    }
  }

  async #update() {
    const { values, isMoving } = this.store;
    if (!this.builder.getActiveOptions(values).includes(this.#option)) this.#option = null;
    for (const button of optionButtons) button.ariaPressed = button.dataset.option === this.#option;
    tiles[0].parentNode.hidden = !this.#option;
    const getLastStep = (change) => planSteps(this.builder.createRequest(applyChange(values, change)), this.builder.setup).at(-1);
    const steps = this.#listVariants().map(({ change, label }, index) => {
      const [step, tile] = [getLastStep(change), tiles[index]];
      Object.assign(tile, { ariaPressed: step.key === getLastStep({}).key, ariaBusy: !previewCache.has(step.key) });
      tile.lastElementChild.textContent = label;
      if (previewCache.has(step.key)) tile.firstElementChild.src = previewCache.get(step.key).image;
      return { ...step, image: tile.firstElementChild };
    });
    const step = isMoving || this.preview.isBusy ? null : steps.find(({ key }) => !previewCache.has(key));
    if (this.#running && this.#running.key !== step?.key) this.#running.controller.abort();
    if (this.#running || !step) return;
    const controller = new AbortController();
    this.#running = { key: step.key, controller };
    try {
      cachePreview(step.key, await fetchPreview(step.name, step.request, controller.signal, ({ image }) => image && (step.image.src = image)));
    } catch (error) {
      if (!controller.signal.aborted) {
        showError(error);
        this.#option = null;
      }
    }
    this.#running = null;
    this.#update();
  }
}

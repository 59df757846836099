// The result. Drafts follow a gesture; when it ends the refinement runs, and any further change cancels it.
import { fetchPreview, serializeRequest } from "./api.js";
import { revealResult } from "./compare.js";
import { $, $$, filterEntries } from "./dom.js";
import { clearError, showError, showProgress } from "./status.js";

const CACHE_CAPACITY = 40;
const PAUSED_STATUS = { message: "Let go to paint the strokes", paused: true };
const [stage, intermediate] = [$("#stage"), $("#developing")];

/** Finished previews by key, so that Undo, or a click on a variant, shows its image at once. */
export const previewCache = new Map();

export function cachePreview(key, result) {
  previewCache.set(key, result);
  if (previewCache.size > CACHE_CAPACITY) previewCache.delete(previewCache.keys().next().value);
}

/** Returns a draft and, if the request is refined, a refinement. Equal keys mean equal images. */
export function planSteps(request, { fileOptions, refinementOptions }) {
  const createStep = (name, ignored) => {
    const options = filterEntries(request.options, (option) => !ignored.includes(option));
    const images = filterEntries(request.images, (field) => !ignored.includes(field));
    return { name, request, key: name + serializeRequest([request.model, images, options]) };
  };
  if ((request.options.quality ?? "draft") === "draft") return [createStep("draft", fileOptions)];
  return [createStep("draft", [...fileOptions, ...refinementOptions]), createStep("refinement", fileOptions)];
}

/** Dispatches "busychange" when `isBusy` changes. */
export class Preview extends EventTarget {
  isBusy = true;
  #targetKey;
  #renderedKeys = [];
  #running = null;

  constructor(store, builder) {
    super();
    Object.assign(this, { store, builder });
    store.addListener(() => this.#update());
  }

  #setBusy(isBusy) {
    if (isBusy === this.isBusy) return;
    stage.ariaBusy = this.isBusy = isBusy;
    this.dispatchEvent(new Event("busychange"));
  }

  /** One request is in flight at a time, and the next one has the newest values. */
  async #update() {
    const request = this.builder.createRequest(this.store.values);
    const steps = planSteps(request, this.builder.setup);
    const keys = steps.map(({ key }) => key);
    if (keys.at(-1) !== this.#targetKey) revealResult();
    this.#targetKey = keys.at(-1);
    if (!$("#result").src) this.#renderResult(request, { image: request.images.content.source });
    if (this.#running) {
      const { name, key, request: { model }, controller } = this.#running;
      // A draft that is only one change behind is still worth showing.
      if (name === "draft" ? model !== request.model : key !== this.#targetKey || this.store.isMoving) controller.abort();
      return;
    }
    if (previewCache.has(this.#targetKey) && !this.#renderedKeys.includes(this.#targetKey)) {
      this.#renderResult(request, previewCache.get(this.#targetKey));
      this.#renderedKeys = keys;
    }
    const step = steps.find(({ key }) => !this.#renderedKeys.includes(key));
    this.#setBusy(Boolean(step));
    const isPaused = step && steps.length > 1 && this.store.isMoving;
    if (!step || isPaused) showProgress($("#work"), step && PAUSED_STATUS);
    if (!step || (isPaused && step.name === "refinement")) return;
    this.#running = { ...step, controller: new AbortController() };
    await this.#runStep(step, keys, this.#running.controller.signal);
    this.#running = null;
    intermediate.hidden = true;
    this.#update();
  }

  async #runStep({ name, key, request }, keys, signal) {
    const onUpdate = (status) => {
      showProgress($("#work"), status);
      if (!status.image) return;
      // The first images are coarse, so the draft shows through them.
      intermediate.style.opacity = 0.35 + 2 * $("#work progress").value;
      Object.assign(intermediate, { src: status.image, hidden: false });
    };
    if (name === "refinement") onUpdate({ message: "Painting the strokes", progress: 0 });
    try {
      const result = await fetchPreview(name, request, signal, onUpdate);
      this.#renderResult(request, result);
      await $("#result").decode().catch(() => null);
      this.#renderedKeys = keys.slice(0, keys.indexOf(key) + 1);
      if (key === keys.at(-1) && !this.store.isMoving) cachePreview(key, result);
    } catch (error) {
      if (signal.aborted) return;
      showError(error, "preview");
      stage.classList.add("failed");
      this.#renderedKeys = keys; // no retry until something changes
    }
  }

  /** Requests a failed preview again, as after a restart of the server. */
  retryIfFailed() {
    if (stage.classList.contains("failed")) this.#renderedKeys = [];
    this.#update();
  }

  #renderResult({ images: { content } }, { image, branches = {} }) {
    clearError("preview");
    stage.classList.remove("failed");
    stage.style.setProperty("--aspect", content.size[1] / content.size[0]);
    if ($("#before img").src !== content.source) $("#before img").src = content.source;
    $("#result").src = image;
    for (const thumbnail of $$("[data-branch]")) if (branches[thumbnail.dataset.branch]) thumbnail.src = branches[thumbnail.dataset.branch];
  }
}

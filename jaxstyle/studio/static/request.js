// Turns the store's values into a request for the server. Its options are those of the download, at full size.
import { clamp, filterEntries, roundTo } from "./dom.js";
import { exportMask, readMask } from "./masks.js";
import { getPose, getPoseOptions } from "./pose.js";

/** Returns a name without control characters or slashes, which is safe in a terminal. */
export const sanitizeName = (name) => name.replace(/[\p{Cc}\p{Cs}\p{Zl}\p{Zp}\p{Bidi_Control}/]/gu, "_");

export class RequestBuilder {
  constructor(setup, library) {
    Object.assign(this, { setup, library });
  }

  getModel(values) {
    return this.setup.models.find(({ name }) => name === values.model) ?? this.setup.models[0];
  }

  /** A model that takes a style has no texture branch. */
  getBranch(values) {
    const { takesStyle, controls } = this.getModel(values);
    return !controls.includes("branch") || (takesStyle && values.branch === "texture") ? "fusion" : values.branch;
  }

  isRefined(values) {
    return this.getModel(values).takesStyle && this.getBranch(values) === "fusion" && !this.library.getImage(values, "photo").moving;
  }

  /** Returns the names of the options that have an effect with these values. */
  getActiveOptions(values) {
    const [model, branch, isRefined] = [this.getModel(values), this.getBranch(values), this.isRefined(values)];
    const isAnimated = this.library.getImage(values, "photo").moving;
    const inactive = [
      isRefined ? [] : ["quality", "abstraction", "detail_mask"],
      isRefined || (!model.takesStyle && values.noise > 0 && branch !== "texture") ? [] : "seed",
      { color: ["color", "texture"], texture: ["color", "texture", "noise"] }[branch] ?? [],
      model.takesStyle && branch === "color" ? ["stroke", "preserve_color"] : [],
      isAnimated ? [...this.setup.fileOptions, "tileable"] : [],
    ].flat();
    return [...model.controls, "detail_mask", ...this.setup.fileOptions].filter((name) => !inactive.includes(name));
  }

  /** Without refinement, the slider's stroke is relative to the preview, so that it means the same at any size. */
  #getStroke(values, { size, previewSize, finestStroke }) {
    const { minimum, maximum } = this.setup.options.stroke;
    const unit = Math.max(...size) / Math.max(...previewSize);
    const stroke = this.isRefined(values) ? clamp(values.stroke, minimum, maximum) : clamp(Math.max(values.stroke, finestStroke) * unit, 1, maximum);
    return stroke === 1 && (this.isRefined(values) || unit === 1) ? null : roundTo(stroke, 4);
  }

  createRequest(values) {
    const [model, active] = [this.getModel(values), this.getActiveOptions(values)];
    const [content, style] = ["photo", "painting"].map((role) => this.library.getImage(values, role));
    const detailMask = readMask(values, content, "detail_mask");
    const images = {
      content,
      style: model.takesStyle && style,
      mask: exportMask("mask", readMask(values, content, "mask"), content),
      detail_mask: active.includes("detail_mask") && exportMask("detail_mask", detailMask, content),
    };
    const candidates = {
      ...values,
      ...getPoseOptions(getPose(values, style)),
      grid: [values.rows, values.cols],
      branch: this.getBranch(values),
      stroke: this.#getStroke(values, content),
      detail_mask: detailMask.skipsFaces && !images.detail_mask ? "none" : null,
    };
    const options = Object.fromEntries(active.map((name) => [name, candidates[name]]));
    if (model.takesStyle && content.moving) options.quality = "draft";
    // The file names in the command's directory, where two files cannot share one.
    const names = Object.fromEntries(Object.entries(images).filter(([, image]) => image).map(([field, { name }]) => [field, sanitizeName(name)]));
    if (names.style?.toLowerCase() === names.content.toLowerCase() && !style.path && !content.path) names.style = `painting-${names.style}`;
    return { model: model.name, images: filterEntries(images, (_, image) => image), names, options: filterEntries(options, (_, value) => value != null) };
  }
}

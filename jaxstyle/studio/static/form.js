// The panel's fields. Their types, ranges, choices and defaults come from the server's list of controls.
import { $, $$, createElement } from "./dom.js";
import { changePose, getPose, getPoseOptions } from "./pose.js";
import { renderSliderValue, watchSlider } from "./sliders.js";

// Turning the painting shows most at a blend of 0.
const PAGE_DEFAULTS = { blend: 0, quality: "good", stroke: 1, rows: 2, cols: 2 };
const POSE_OPTIONS = ["rotate", "zoom"];
// Set by gestures and brushes, or left to the command line. Any other control without a slot in the HTML gets one.
const OPTIONS_WITHOUT_FIELD = /^(flip|translate|detail_mask|format|transform|size|precision|content_.*)$/;
const QUALITY_HINTS = { good: " Good paints detail enough for a screen, in seconds.", best: " Best paints every pixel, for print, and can take minutes." };

const capitalize = (text) => text[0].toUpperCase() + text.slice(1).replaceAll("_", " ");
const getFields = () => $$(":is(input, select)[name]");

function createInput({ type, enum: choices, minimum, maximum, default: defaultValue }, { min = minimum, max = maximum, step, unit, input }) {
  if (type === "boolean") return createElement("input", { type: "checkbox" });
  if (choices) {
    const select = createElement("select");
    select.append(...choices.map((choice) => new Option(capitalize(`${choice}`) + (unit ?? ""), choice)));
    return select;
  }
  input ??= type === "string" ? "text" : Number.isFinite(max - min) ? "range" : "number";
  return createElement("input", { type: input, min, max, step: step ?? (type === "integer" ? 1 : 0.01), required: defaultValue !== null });
}

/** Fills a slot with a label and a field. Its data attributes may narrow the range, and its text is the hint. */
function buildControl(slot, index, options) {
  const { option, name = option, label, placeholder = "" } = slot.dataset;
  const schema = options[option] ?? { type: "number" };
  const field = Object.assign(createInput(schema.items ?? schema, slot.dataset), { id: `field-${name ?? index}`, placeholder });
  const [hint, output] = [createElement("small", { id: `hint-${index}`, textContent: slot.firstChild?.data }), createElement("output")];
  field.setAttribute("aria-describedby", hint.id);
  if (name) field.name = name;
  else field.value = slot.dataset.value;
  const parts = [createElement("label", { htmlFor: field.id, textContent: label }), field, ...$$("button", slot)];
  slot.replaceChildren(...parts, ...(field.type === "range" ? [output] : []), hint);
  if (field.type === "number") slot.append(createElement("small", { className: "invalid", role: "alert" }));
  if (!name) watchSlider(field, () => renderSliderValue(field), () => {});
}

function readField({ name, type, checked, value }, options) {
  if (type === "checkbox") return checked;
  return name === "model" || options[name]?.type === "string" ? value : value === "" ? null : +value;
}

/** Builds the fields, and returns their default values. */
export function buildForm({ options, models }) {
  for (const [option, { type, help }] of Object.entries(options)) {
    if (type === "array" || OPTIONS_WITHOUT_FIELD.test(option) || $(`[data-option="${option}"]`)) continue;
    const slot = createElement("div", { className: "control", textContent: `${capitalize(help)}.` });
    Object.assign(slot.dataset, { option, label: capitalize(option) });
    $("#brushwork").append(slot);
  }
  for (const slot of $$(".control[data-option]")) if (!(slot.dataset.option in options)) slot.remove();
  $$(".control").forEach((slot, index) => buildControl(slot, index, options));
  const names = getFields().map(({ name }) => name).filter((name) => name in options && !POSE_OPTIONS.includes(name));
  return { ...Object.fromEntries(names.map((name) => [name, options[name].default])), ...PAGE_DEFAULTS, model: models[0].name };
}

export class Form {
  #renderedValues = {};

  constructor(setup, store, library, builder) {
    Object.assign(this, { setup, store, library, builder });
    for (const field of getFields()) {
      const getChange = () => {
        const change = { [field.name]: readField(field, setup.options) };
        return POSE_OPTIONS.includes(field.name) ? changePose(store.values, library.getImage(store.values, "painting"), change) : change;
      };
      if (field.type === "range") watchSlider(field, () => store.stageChange(getChange()), (byKey) => (byKey ? store.scheduleCommit() : store.commitChange()));
      else field.addEventListener("change", () => this.#validateField(field) && store.commitChange(getChange()));
    }
    $("#reseed").addEventListener("click", () => store.commitChange({ seed: (store.values.seed + 1) % (setup.options.seed.maximum + 1) }));
    store.addListener(() => this.#render());
    this.renderModels();
  }

  renderModels() {
    $('[name="model"]').replaceChildren(...this.setup.models.map(({ name }) => new Option(name, name)));
    this.#renderedValues = {};
  }

  /** Shows the stored values again in any field that holds an invalid one. */
  resetFields() {
    this.#renderedValues = {};
    this.#render();
  }

  #validateField(field) {
    const isValid = field.checkValidity();
    if (field.type !== "number") return isValid;
    const range = field.min && field.max && ` from ${field.min} to ${field.max}`;
    $(".invalid", field.parentNode).textContent = isValid ? "" : `${field.labels[0].textContent} must be a ${field.step === "1" ? "whole " : ""}number${range}.`;
    field.ariaInvalid = !isValid;
    return isValid;
  }

  #render() {
    const { builder, library, store } = this;
    const [model, content, active] = [builder.getModel(store.values), library.getImage(store.values, "photo"), builder.getActiveOptions(store.values)];
    const pose = getPoseOptions(getPose(store.values, library.getImage(store.values, "painting")));
    const values = { ...store.values, ...pose, model: model.name, branch: builder.getBranch(store.values) };
    // Without refinement, only a photo larger than the preview can take a finer brush.
    $('[name="stroke"]').min = builder.isRefined(values) ? this.setup.options.stroke.minimum : Math.ceil(4 * content.finestStroke) / 4;
    for (const field of getFields()) {
      const value = values[field.name] ?? "";
      // What the user has typed stays until that value changes.
      if (field.type === "number" && value === this.#renderedValues[field.name]) continue;
      if (field.type === "radio") field.checked = field.value === value;
      else field[field.type === "checkbox" ? "checked" : "value"] = value;
      this.#renderedValues[field.name] = value;
      this.#validateField(field);
    }
    $$('[type="range"]').forEach(renderSliderValue);
    for (const element of $$("[data-option]")) element.hidden = !active.includes(element.dataset.option);
    for (const name of ["rows", "cols"]) document.body.style.setProperty(`--${name}`, values[name]);
    $("#branches").classList.toggle("takes-style", model.takesStyle);
    $("#model-hint").textContent = model.description;
    $("#quality-hint").textContent = `${content.size[1]} × ${content.size[0]} pixels.${active.includes("quality") ? QUALITY_HINTS[values.quality] : ""}`;
  }
}

// The style's geometric transform: draws it, and updates it from gestures and keys. Each style has its own.
import { $, clamp, createElement, roundTo } from "./dom.js";

const IDENTITY_POSE = { rotate: 0, zoom: 0, x: 0, y: 0, mirrorX: 1, mirrorY: 1 };
const KEY_STEPS = {
  ArrowLeft: ["x", -0.05], ArrowRight: ["x", 0.05], ArrowUp: ["y", -0.05], ArrowDown: ["y", 0.05],
  "[": ["rotate", -15], "]": ["rotate", 15], "+": ["zoom", 0.05], "=": ["zoom", 0.05], "-": ["zoom", -0.05],
};
const WHEEL_PIXELS = [1, 33, 600]; // by `deltaMode`: in a pixel, a line and a page
const [canvas, handle] = [$("#painting"), $("#turn")];

const wrapAngle = (degrees) => (Math.abs(degrees) <= 180 ? degrees : degrees - 360 * Math.round(degrees / 360));

export const getPose = (values, style) => values[`pose/${style.id}`] ?? IDENTITY_POSE;

/** Returns the change to the store that applies `change` to the pose of `style`. */
export function changePose(values, style, change) {
  const pose = { ...getPose(values, style), ...change };
  const limited = { rotate: wrapAngle(pose.rotate), zoom: clamp(pose.zoom, 0, 0.5), x: clamp(pose.x, -1, 1), y: clamp(pose.y, -1, 1) };
  return { [`pose/${style.id}`]: { ...pose, ...limited } };
}

export function getPoseOptions({ rotate, zoom, x, y, mirrorX, mirrorY }) {
  const flip = [[null, "vertical"], ["horizontal", "both"]][+(mirrorX < 0)][+(mirrorY < 0)];
  return { flip, rotate: roundTo(rotate, 0), zoom: roundTo(zoom, 2), translate: [roundTo(x, 3), roundTo(y, 3)] };
}

/** Mirrors what is on the screen. The model flips first, so the rotation and the offset change sign too. */
const flipPose = (pose, axis, mirror) => ({ [mirror]: -pose[mirror], [axis]: -pose[axis], rotate: -pose.rotate });

function getOffsetFromCenter(event) {
  const box = canvas.getBoundingClientRect();
  return { x: event.clientX - box.left - box.width / 2, y: event.clientY - box.top - box.height / 2 };
}

/** Four mirrored copies, which repeat into the same reflection padding as the model's. */
function createMirroredPattern(image) {
  const { width, height } = image;
  const tile = createElement("canvas", { width: 2 * width, height: 2 * height });
  const context = tile.getContext("2d");
  for (const [x, y] of [[1, 1], [-1, 1], [1, -1], [-1, -1]]) {
    context.setTransform(x, 0, 0, y, (1 - x) * width, (1 - y) * height);
    context.drawImage(image, 0, 0);
  }
  return context.createPattern(tile, "repeat");
}

export class PoseEditor {
  #pointers = new Map();
  #unclampedPose; // so that a drag past a limit and back returns to its start
  #renderedStyle;
  #pattern;

  constructor(store, library) {
    Object.assign(this, { store, library });
    for (const element of [canvas, handle]) {
      element.addEventListener("pointerdown", (event) => {
        if (event.button) return;
        element.setPointerCapture(event.pointerId);
        this.#pointers.set(event.pointerId, getOffsetFromCenter(event));
        this.#unclampedPose = this.#pose;
      });
      element.addEventListener("pointermove", (event) => this.#movePointer(event));
      element.addEventListener("lostpointercapture", (event) => {
        this.#pointers.delete(event.pointerId);
        if (!this.#pointers.size) store.commitChange();
      });
    }
    const applyStep = (event, name, step) => {
      event.preventDefault();
      store.stageChange(this.#changePose({ [name]: this.#pose[name] + step }));
      store.scheduleCommit();
    };
    canvas.addEventListener("wheel", (event) => {
      // A trackpad's pinch arrives as small wheel events with Ctrl held.
      applyStep(event, "zoom", -event.deltaY * WHEEL_PIXELS[event.deltaMode] * (event.ctrlKey ? 0.004 : 0.0003));
    }, { passive: false });
    canvas.addEventListener("keydown", (event) => {
      if (KEY_STEPS[event.key] && !event.metaKey && !(event.ctrlKey && !event.altKey)) applyStep(event, ...KEY_STEPS[event.key]);
    });
    const actions = {
      "#quarter": (pose) => ({ rotate: pose.rotate + 90 }),
      "#flip-x": (pose) => flipPose(pose, "x", "mirrorX"),
      "#flip-y": (pose) => flipPose(pose, "y", "mirrorY"),
      "#upright": () => IDENTITY_POSE,
    };
    for (const [selector, getChange] of Object.entries(actions)) {
      $(selector).addEventListener("click", () => store.commitChange(this.#changePose(getChange(this.#pose))));
    }
    store.addListener(() => this.#render());
  }

  get #style() {
    return this.library.getImage(this.store.values, "painting");
  }

  get #pose() {
    return getPose(this.store.values, this.#style);
  }

  #changePose(change) {
    return changePose(this.store.values, this.#style, change);
  }

  #movePointer(event) {
    const from = this.#pointers.get(event.pointerId);
    if (!from) return;
    const [to, pose] = [getOffsetFromCenter(event), { ...this.#unclampedPose }];
    this.#pointers.set(event.pointerId, to);
    const otherPointer = [...this.#pointers].find(([id]) => id !== event.pointerId)?.[1];
    if (!otherPointer && event.target === canvas) {
      pose.x += (to.x - from.x) / canvas.clientWidth;
      pose.y += (to.y - from.y) / canvas.clientHeight;
    } else {
      const pivot = otherPointer ?? { x: 0, y: 0 };
      const getAngle = (point) => (Math.atan2(point.y - pivot.y, point.x - pivot.x) * 180) / Math.PI;
      const getDistance = (point) => Math.hypot(point.x - pivot.x, point.y - pivot.y) || 1;
      pose.rotate += getAngle(to) - getAngle(from);
      if (otherPointer) pose.zoom = 1 - ((1 - pose.zoom) * getDistance(from)) / getDistance(to);
    }
    this.store.stageChange(this.#changePose((this.#unclampedPose = pose)));
  }

  async #render() {
    const style = this.#style;
    $("#flip-x").ariaPressed = this.#pose.mirrorX < 0;
    $("#flip-y").ariaPressed = this.#pose.mirrorY < 0;
    if (style !== this.#renderedStyle) {
      [this.#renderedStyle, this.#pattern] = [style, null];
      const image = createElement("img", { src: style.source });
      await image.decode();
      if (style !== this.#renderedStyle) return;
      Object.assign(canvas, { width: image.width, height: image.height });
      $("#frame").style.setProperty("--aspect", image.width / image.height);
      this.#pattern = createMirroredPattern(image);
    }
    if (this.#pattern) this.#drawPose(this.#pose);
  }

  #drawPose({ rotate, zoom, x, y, mirrorX, mirrorY }) {
    const { width, height } = canvas;
    const context = canvas.getContext("2d");
    this.#pattern.setTransform(
      new DOMMatrix()
        .translate((0.5 + x) * width, (0.5 + y) * height)
        .scale(1 / (1 - zoom))
        .rotate(rotate)
        .scale(mirrorX, mirrorY)
        .translate(-width / 2, -height / 2),
    );
    context.clearRect(0, 0, width, height);
    context.fillStyle = this.#pattern;
    context.fillRect(0, 0, width, height);
    const [angle, radius] = [(rotate * Math.PI) / 180, 42 * Math.min(width, height)];
    handle.style.left = `${50 + (radius / width) * Math.sin(angle)}%`;
    handle.style.top = `${50 - (radius / height) * Math.cos(angle)}%`;
  }
}

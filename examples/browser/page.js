// Stylizes a file or the camera's frames with a model from jaxstyle-export. See docs/export.md.
const MAX_SIZE = 1024; // of an image's long side if the model's size is free, since WebAssembly has little memory
const selectors = ["form", "[role=status]", "canvas", "video", "button"];
const [form, status, canvas, video, cameraButton] = selectors.map((selector) => document.querySelector(selector));
const worker = new Worker("worker.js", { type: "module" });
let isRunning = false;
let isStale = false;

function receiveMessage() {
  return new Promise((resolve, reject) => {
    worker.onmessage = ({ data }) => (data.error ? reject(new Error(data.error)) : resolve(data));
    worker.onerror = () => reject(new Error("worker.js did not run."));
  });
}

/** Returns the RGBA pixels of `bitmap`, cropped and scaled to the height and width in `shape` if those are fixed. */
function readPixels(bitmap, shape) {
  const reduction = Math.min(MAX_SIZE / Math.max(bitmap.width, bitmap.height), 1);
  const reducedSize = [bitmap.height, bitmap.width].map((length) => Math.max(Math.round(length * reduction), 1));
  const [height, width] = Number.isInteger(shape[1]) ? shape.slice(1) : reducedSize;
  const scale = Math.max(width / bitmap.width, height / bitmap.height);
  const [scaledWidth, scaledHeight] = [bitmap.width * scale, bitmap.height * scale];
  const context = new OffscreenCanvas(width, height).getContext("2d");
  context.imageSmoothingQuality = "high";
  context.drawImage(bitmap, (width - scaledWidth) / 2, (height - scaledHeight) / 2, scaledWidth, scaledHeight);
  bitmap.close();
  return context.getImageData(0, 0, width, height);
}

async function readBitmap(name) {
  if (name === "content" && video.srcObject) return createImageBitmap(video);
  const [file] = form.elements[name].files;
  if (!file) throw new Error(name === "style" ? "Choose a painting." : "Choose a photo, or start the camera.");
  return createImageBitmap(file).catch(() => {
    throw new Error(`${file.name} is not an image that this browser reads.`);
  });
}

async function readInput({ name, type, shape }) {
  if (name === "blend") return { name, type, data: [form.elements.blend.valueAsNumber], shape };
  const image = readPixels(await readBitmap(name), shape);
  const data = new Uint8Array(image.data.buffer).filter((_, index) => index % 4 < 3);
  return { name, type, data, shape: [1, image.height, image.width, 3], image };
}

async function stylize(model) {
  const inputs = await Promise.all(model.inputs.map(readInput));
  if (!video.srcObject) status.textContent = `Stylizing on ${model.backend}…`;
  const start = performance.now();
  worker.postMessage(inputs.map(({ image, ...tensor }) => tensor));
  const { pixels } = await receiveMessage();
  const { image } = inputs.find(({ name }) => name === "content"); // its alpha channel stays
  pixels.forEach((value, index) => (image.data[index + Math.floor(index / 3)] = value));
  Object.assign(canvas, { width: image.width, height: image.height, hidden: false });
  canvas.getContext("2d").putImageData(image, 0, 0);
  status.textContent = `Stylized in ${Math.round(performance.now() - start)} ms on ${model.backend}.`;
  isStale ||= Boolean(video.srcObject);
}

/** Runs the model until the result is current. One run is in progress at a time. */
async function updateResult(model) {
  isStale = true;
  if (isRunning) return;
  isRunning = true;
  while (isStale) {
    isStale = false;
    await stylize(model).catch((error) => (status.textContent = error.message));
  }
  isRunning = false;
}

function setCamera(stream) {
  video.srcObject?.getTracks().forEach((track) => track.stop());
  Object.assign(video, { srcObject: stream, hidden: !stream });
  cameraButton.textContent = stream ? "Stop camera" : "Start camera";
}

async function toggleCamera(model) {
  if (video.srcObject) return setCamera(null);
  cameraButton.disabled = true;
  try {
    setCamera(await navigator.mediaDevices.getUserMedia({ video: true }));
    await video.play();
    updateResult(model);
  } catch (error) {
    setCamera(null);
    status.textContent = `The camera did not start: ${error.message}`;
  }
  cameraButton.disabled = false;
}

try {
  const model = await receiveMessage();
  model.inputs.forEach(({ name }) => (form.elements[name].parentElement.hidden = false));
  form.hidden = false;
  cameraButton.onclick = () => toggleCamera(model);
  form.onchange = ({ target }) => {
    if (target === form.elements.content) setCamera(null);
    updateResult(model);
  };
  updateResult(model);
} catch (error) {
  status.textContent = `This page needs model.onnx and "npm install" in its directory: ${error.message}`;
}

// Runs the model.onnx beside this file, off the page's thread. It posts a description of the model, then answers
// each message of input tensors with the result's pixels. A failure is posted as { error }.
const reportError = (error) => postMessage({ error: String(error.message ?? error) });

try {
  const hasWebGPU = Boolean(await navigator.gpu?.requestAdapter());
  const provider = hasWebGPU ? "webgpu" : "wasm";
  const ort = await import(`./node_modules/onnxruntime-web/dist/ort.${provider}.min.mjs`);
  const options = { executionProviders: [provider], logSeverityLevel: 3 };
  const session = await ort.InferenceSession.create(new URL("model.onnx", location).href, options);

  async function runModel(inputs) {
    const tensors = inputs.map(({ name, type, data, shape }) => [name, new ort.Tensor(type, data, shape)]);
    const outputs = await session.run(Object.fromEntries(tensors));
    postMessage({ pixels: outputs[session.outputNames.at(-1)].data });
  }

  onmessage = ({ data }) => runModel(data).catch(reportError);
  postMessage({ backend: hasWebGPU ? "WebGPU" : "WebAssembly", inputs: session.inputMetadata });
} catch (error) {
  reportError(error);
}

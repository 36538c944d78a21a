// Pictures from files, the clipboard, a drop or the camera, as data URLs. It knows nothing of the page around it.
//
//   const sources = pictureSources({ zone, words, mostBytes, mostPixels, onPicture, onProblem });
//   sources.pick(); sources.camera();    // from buttons
//   sources.reading                      // a promise while some picture is not ready yet, else null
//
// `zone` takes pastes and drops, and has the class picture-drop while a file is held over it.
// `words` has: unreadable and tooLarge (each with {name}), noCamera, take and cancel.
// `redraw(file)` gives a JPEG of a picture that this browser cannot draw, such as a phone's HEIC, or else throws.
// Without `takesFiles` there is only the camera.
// A file for which `takenElsewhere(file)` is true is left alone.

export function pictureSources(options) {
  const { zone, words, takesFiles, takenElsewhere, mostBytes, mostPixels, redraw, onPicture, onProblem } = options;
  const KEPT_TYPES = ["image/jpeg", "image/png", "image/webp", "image/gif"];
  const LONGEST_SIDE = 2048;
  const create = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const sources = { pick, camera, reading: null };

  // One after another, so that they keep their order.
  function add(files) {
    for (const file of files) {
      if (takenElsewhere?.(file)) continue;
      const reading = Promise.resolve(sources.reading)
        .then(() => prepared(file))
        .then(asDataUrl, (error) => (error instanceof RangeError ? Promise.reject(error) : redraw(file)))
        .then(onPicture, (error) => {
          const sentence = error instanceof RangeError ? words.tooLarge : words.unreadable;
          onProblem(sentence.replace("{name}", () => file.name));
        })
        .finally(() => {
          if (sources.reading === reading) sources.reading = null;
        });
      sources.reading = reading;
    }
  }

  // A small file goes as it is, so that the model sees what it would see through the API.
  async function prepared(file) {
    const image = create("img", { src: URL.createObjectURL(file) });
    try {
      await new Promise((onload, onerror) => Object.assign(image, { onload, onerror }));
      if (image.naturalWidth * image.naturalHeight > mostPixels) throw new RangeError();
      if (KEPT_TYPES.includes(file.type) && file.size <= mostBytes) return file;
      for (let side = LONGEST_SIDE; ; side *= 0.75) {
        const smaller = await asJpeg(image, image.naturalWidth, image.naturalHeight, side);
        if (smaller.size <= mostBytes || side < 100) return smaller;
      }
    } finally {
      URL.revokeObjectURL(image.src);
    }
  }

  // The browser turns a photo upright as it draws it.
  function asJpeg(source, width, height, longestSide) {
    const scale = Math.min(1, longestSide / Math.max(width, height));
    const canvas = create("canvas", { width: Math.round(width * scale) || 1, height: Math.round(height * scale) || 1 });
    const pen = Object.assign(canvas.getContext("2d"), { fillStyle: "white", imageSmoothingQuality: "high" });
    pen.fillRect(0, 0, canvas.width, canvas.height);
    pen.drawImage(source, 0, 0, canvas.width, canvas.height);
    return new Promise((done) => canvas.toBlob(done, "image/jpeg", 0.9));
  }

  function asDataUrl(blob) {
    return new Promise((done, onerror) => {
      const reader = Object.assign(new FileReader(), { onload: () => done(reader.result), onerror });
      reader.readAsDataURL(blob);
    });
  }

  function pick(capture) {
    const input = create("input", { type: "file", accept: "image/*,.heic,.heif", multiple: !capture });
    if (capture) input.setAttribute("capture", capture);
    input.onchange = () => add([...input.files]);
    input.click();
  }

  async function camera() {
    // Over plain HTTP a page gets no camera, but a phone still offers its own camera app.
    if (!navigator.mediaDevices) return takesFiles ? pick("environment") : onProblem(words.noCamera);
    if (zone.querySelector(".picture-camera")) return;
    const dialog = create("dialog", { className: "picture-camera" });
    const video = create("video", { autoplay: true, muted: true, playsInline: true });
    const take = create("button", { textContent: words.take, disabled: true });
    const cancel = create("button", { textContent: words.cancel, onclick: () => dialog.close() });
    const switchOff = () => {
      for (const track of video.srcObject?.getTracks() ?? []) track.stop();
    };
    dialog.append(video, cancel, take);
    dialog.onclose = () => {
      switchOff();
      dialog.remove();
    };
    video.onloadeddata = () => {
      take.disabled = false;
      take.focus();
    };
    take.onclick = async () => {
      take.disabled = true;
      const shot = await asJpeg(video, video.videoWidth, video.videoHeight, LONGEST_SIDE);
      add([new File([shot], "camera.jpg", { type: shot.type })]);
      dialog.close();
    };
    zone.append(dialog);
    dialog.showModal();
    try {
      video.srcObject = await navigator.mediaDevices.getUserMedia({
        video: { facingMode: "environment", width: 1280 },
      });
      if (!dialog.open) switchOff(); // cancelled while the browser asked for permission
    } catch {
      dialog.close();
      onProblem(words.noCamera);
    }
  }

  zone.addEventListener("paste", (event) => {
    const { files, types } = event.clipboardData;
    // Office programs copy text together with a picture of it, and the text is what was meant.
    if (!takesFiles || !files.length || (types.includes("text/html") && types.includes("text/plain"))) return;
    event.preventDefault();
    add([...files]);
  });
  for (const type of ["dragover", "dragleave", "drop"]) {
    zone.addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      if (!takesFiles) return;
      zone.classList.toggle("picture-drop", type === "dragover");
      if (type === "drop") add([...event.dataTransfer.files]);
    });
  }
  return sources;
}


const form = document.querySelector("form");
const lists = [...document.querySelectorAll(".items")].map(list => [list, [...list.children]]);
const byText = key => (one, other) => one[key].localeCompare(other[key], undefined, { numeric: true });
const orders = {
  given: () => 0,
  low: (one, other) => one.score - other.score,
  high: (one, other) => other.score - one.score,
  class: byText("class"),
  name: byText("name"),
};

const plain = text => text.normalize().toLowerCase();

function arrange() {
  const { words, action, state, order } = form.elements;
  const typed = plain(words.value).split(/[\s()]+/);
  const holdsWords = text => typed.every(word => plain(text).includes(word));
  const anyClass = action.selectedIndex === 0, anyState = state.value === "all";
  const wanted = item =>
    holdsWords(`${item.name} ${item.class} ${item.state}`) &&
    (anyClass || action.value === item.class) &&
    (anyState || item.state.split(" ").includes(state.value));
  let shown = 0, total = 0;
  for (const [list, items] of lists) {
    for (const item of [...items].sort((one, other) => orders[order.value](one.dataset, other.dataset))) {
      item.hidden = !wanted(item.dataset);
      shown += !item.hidden;
      total += 1;
      list.append(item);
    }
  }
  for (const video of document.querySelectorAll(".timeline")) {
    // A video with no events can still be found by its name.
    const named = anyClass && anyState && holdsWords(video.dataset.name);
    video.hidden = !named && !video.querySelector(".items > :not([hidden])");
    if (video.hidden) video.querySelector("video")?.pause();
  }
  document.querySelector("#nothing").hidden = Boolean(document.querySelector("article:not([hidden])"));
  form.querySelector("output").textContent = `${shown} of ${total}`;
}
form.addEventListener("input", arrange);
form.addEventListener("submit", event => event.preventDefault());
// After Back, the browser fills in the controls once this script has run, and sends no input event.
addEventListener("pageshow", () => setTimeout(arrange));
arrange();

function connectPlayer(video) {
  const article = video.closest("article"), length = Number(article.dataset.length);
  const status = article.querySelector("[role=status]");
  const metadata = () => new Promise(resolve => video.addEventListener("loadedmetadata", resolve, { once: true }));
  let playing = null;  // The range that was last clicked, until it ends or the user seeks.
  let download = null;

  function showFailure() {
    video.hidden = true;
    status.textContent = "The video has moved, or this browser cannot play its format.";
  }

  // A browser cannot seek in a video whose server sends no byte ranges, but it can in a copy of its own.
  async function loadWhole() {
    status.textContent = "This server cannot send part of a video, so all of it is being loaded.";
    const response = await fetch(video.src);
    video.src = URL.createObjectURL(await response.blob());
    await metadata();
    status.textContent = "";
  }

  async function play(start, end) {
    if (video.readyState === video.HAVE_NOTHING) await metadata();
    const canSeek = video.seekable.length > 0 && video.seekable.end(0) > 0;
    if (!canSeek && location.protocol !== "file:") await (download ??= loadWhole().catch(showFailure));
    video.currentTime = start;
    playing = { start: video.currentTime, end };
    video.play().catch(() => {});  // Another click may come before it starts.
  }

  video.addEventListener("error", showFailure);
  if (video.error) showFailure();
  video.addEventListener("seeking", () => {
    // The browser rounds the time that it was given, by far less than a frame.
    if (playing && Math.abs(video.currentTime - playing.start) > 0.01) playing = null;
  });
  video.addEventListener("timeupdate", () => {
    article.style.setProperty("--now", `${(100 * video.currentTime) / length}%`);
    article.style.setProperty("--playing", "block");
    if (playing && !video.seeking && video.currentTime >= playing.end) {
      video.pause();
      playing = null;
    }
  });
  article.addEventListener("click", event => {
    const range = event.target.closest("[data-start]"), track = event.target.closest(".track");
    if (video.hidden) return;
    if (range) {
      play(Number(range.dataset.start), Number(range.dataset.end));
    } else if (track) {
      const box = track.getBoundingClientRect();
      play((length * (event.clientX - box.left)) / box.width, Infinity);
    }
  });
}
document.querySelectorAll("video").forEach(connectPlayer);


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

function arrange() {
  const { words, action, state, order } = form.elements;
  const wanted = item =>
    `${item.name} ${item.class}`.toLowerCase().includes(words.value.toLowerCase()) &&
    (action.selectedIndex === 0 || action.value === item.class) &&
    (state.value === "all" || item.state.split(" ").includes(state.value));
  let shown = 0, total = 0;
  for (const [list, items] of lists) {
    for (const item of [...items].sort((one, other) => orders[order.value](one.dataset, other.dataset))) {
      item.hidden = !wanted(item.dataset);
      shown += !item.hidden;
      total += 1;
      list.append(item);
    }
  }
  form.querySelector("output").textContent = `${shown} of ${total}`;
}
form.addEventListener("input", arrange);
form.addEventListener("submit", event => event.preventDefault());
arrange();

for (const video of document.querySelectorAll("video")) {
  const article = video.closest("article"), length = Number(article.dataset.length);
  let stopAt = Infinity;
  const missing = () => {
    video.hidden = true;
    article.querySelector(".unplayable").hidden = false;
  };
  video.addEventListener("error", missing);
  if (video.error) missing();
  video.addEventListener("timeupdate", () => {
    article.style.setProperty("--now", `${(100 * video.currentTime) / length}%`);
    article.style.setProperty("--playing", "block");
    if (video.currentTime >= stopAt) {
      video.pause();
      stopAt = Infinity;
    }
  });
  article.addEventListener("click", event => {
    const range = event.target.closest("[data-start]"), track = event.target.closest(".track");
    if (video.hidden || !(range || track)) return;
    const box = track && track.getBoundingClientRect();
    video.currentTime = range ? Number(range.dataset.start) : (length * (event.clientX - box.left)) / box.width;
    stopAt = range ? Number(range.dataset.end) : Infinity;
    video.play().catch(() => {});  // Another click may come before it starts.
  });
}

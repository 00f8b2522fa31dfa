// Lets a finger or the arrow keys read the values in a picture, which a mouse gets from their titles.

function nearestSpot(spots, x, y) {
  const distance = (spot) => {
    const { left, right, top, bottom } = spot.getBoundingClientRect();
    return Math.hypot(Math.max(left - x, 0, x - right), Math.max(top - y, 0, y - bottom));
  };
  const distances = spots.map(distance);
  return spots[distances.indexOf(Math.min(...distances))];
}

/** Left and right go through the spots in their order. Up and down go to the nearest one that way. */
function nextSpot(spots, from, [down, across]) {
  if (across) return spots[spots.indexOf(from) + across];
  const middle = (spot) => {
    const { x, y, width, height } = spot.getBoundingClientRect();
    return [x + width / 2, y + height / 2];
  };
  const [x, y] = middle(from);
  return nearestSpot(spots.filter((spot) => down * (middle(spot)[1] - y) > 1), x, y);
}

/** The picture, and a line under it that has the title of the chosen shape. */
function explorable(picture) {
  const spots = [...picture.querySelectorAll("title")].map((title) => title.parentElement);
  const readout = el("p", { class: "readout quiet", role: "status" }, "Tap the picture for a value, or Tab to it and use the arrow keys.");
  let chosen;
  function choose(spot) {
    if (!spot) return;
    chosen?.classList.remove("chosen");
    (chosen = spot).classList.add("chosen");
    readout.textContent = spot.textContent;
    readout.classList.remove("quiet");
  }
  function keydown(event) {
    if (!(event.key in ARROWS) || event.altKey || event.metaKey) return;
    event.preventDefault();
    choose(chosen ? nextSpot(spots, chosen, ARROWS[event.key]) : (picture.querySelector(".over") ?? spots[0]));
  }
  const click = ({ clientX, clientY }) => choose(nearestSpot(spots, clientX, clientY));
  return [fill(picture, { tabindex: 0, keydown, click }, []), readout];
}

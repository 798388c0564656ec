const list = document.getElementById("people");
const people = [...list.children];
const form = document.forms[0];

function show(event) {
  const { find, camera, doubtful, order } = form.elements;
  const words = find.value.trim().toLowerCase();
  for (const person of people) {
    const labels = person.querySelector("small").textContent.toLowerCase();
    person.hidden =
      (doubtful.checked && !("doubtful" in person.dataset)) ||
      (camera.value !== "" && !person.dataset.cameras.split(" ").includes(camera.value)) ||
      (words !== "" && words !== person.dataset.number && !labels.includes(words));
  }
  const shown = people.filter((person) => !person.hidden).length;
  form.elements.shown.value = `${shown.toLocaleString("en")} shown`;
  if (event?.target === order) {
    const byVisits = (one, other) => other.dataset.visits - one.dataset.visits;
    list.append(...(order.value === "visits" ? [...people].sort(byVisits) : people));
  }
}

form.addEventListener("input", show);
form.addEventListener("submit", (event) => event.preventDefault());
form.hidden = false;
show();

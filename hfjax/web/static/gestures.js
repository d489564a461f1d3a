// Mouse, touch and pen input on the waterfall.

import { viewport } from "./viewport.js";

const DRAG_THRESHOLD = 6;
// Larger, so that a horizontal drag does not leave the newest row by accident.
const VERTICAL_DRAG_THRESHOLD = 24;
// Fingers that are nearly aligned on an axis give it no stable scale.
const MIN_PINCH_DISTANCE = 50;

/** `getPlot` returns the plot's rectangle, and `onTap` receives a point and its tolerance. */
export function attachGestures(canvas, getPlot, onTap) {
  const pointers = new Map();
  let gesture = null;
  const getPoint = (event) => ({ x: event.offsetX, y: event.offsetY });
  const toAnchor = ({ x, y }) => {
    const { left, top, width, height } = getPlot();
    return { x: (x - left) / width, y: (y - top) / height };
  };

  function dragView(previous, point) {
    const [distanceX, distanceY] = [point.x - gesture.origin.x, point.y - gesture.origin.y];
    gesture.isDrag ||= Math.hypot(distanceX, distanceY) > DRAG_THRESHOLD;
    gesture.isVertical ||= Math.abs(distanceY) > VERTICAL_DRAG_THRESHOLD;
    if (!gesture.isDrag) return;
    const [from, to] = [toAnchor(previous), toAnchor(point)];
    viewport.panBy(from.x - to.x, gesture.isVertical ? to.y - from.y : 0);
  }

  /** Each axis scales about the other finger, which keeps both fingers on their data. */
  function pinchView(previous, point, other) {
    gesture.isDrag = true;
    const getFactor = (axis) => {
      const [before, after] = [previous, point].map((position) => Math.abs(position[axis] - other[axis]));
      return Math.min(before, after) < MIN_PINCH_DISTANCE ? 1 : before / after;
    };
    viewport.zoomFrequency(getFactor("x"), toAnchor(other).x);
    if (getFactor("y") !== 1) viewport.zoomTime(getFactor("y"), toAnchor(other).y);
  }

  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    if (!pointers.size) gesture = { origin: getPoint(event), isDrag: false, isVertical: false };
    pointers.set(event.pointerId, getPoint(event));
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    const [previous, point] = [pointers.get(event.pointerId), getPoint(event)];
    if (!previous) return;
    pointers.set(event.pointerId, point);
    const other = [...pointers.values()].find((position) => position !== point);
    if (other) pinchView(previous, point, other);
    else dragView(previous, point);
  });
  canvas.addEventListener("pointerup", (event) => {
    const isTap = pointers.delete(event.pointerId) && !gesture.isDrag;
    if (isTap) onTap(getPoint(event), event.pointerType === "touch" ? 18 : 5);
  });
  canvas.addEventListener("pointercancel", (event) => pointers.delete(event.pointerId));
  canvas.addEventListener("dblclick", (event) => viewport.zoomFrequency(1 / 3, toAnchor(getPoint(event)).x));
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    const anchor = toAnchor(getPoint(event));
    // A trackpad's pinch arrives as a wheel with Ctrl, in small steps.
    const scale = (event.deltaMode ? 30 : 1) * (event.ctrlKey ? 0.01 : 0.003);
    const getFactor = (delta) => Math.exp(Math.max(-1, Math.min(1, scale * delta)));
    if (event.shiftKey || anchor.x < 0) viewport.zoomTime(getFactor(event.deltaY || event.deltaX), anchor.y);
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) viewport.panBy(event.deltaX / getPlot().width, 0);
    else viewport.zoomFrequency(getFactor(event.deltaY), anchor.x);
  }, { passive: false });
}

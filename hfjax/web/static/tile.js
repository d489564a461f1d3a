// The waterfall's pixels. The server sends the view at the screen's resolution, then only new rows.

import { fetchResponse } from "./api.js";
import { buildPalette } from "./colours.js";

const MIN_RANGE_DB = 30;
const MIN_STOPBAND_DEPTH_DB = 35;
const PASSBAND_LEVEL_DB = 20;
const LEVEL_INTERVAL_MS = 10000;

export class Tile {
  /** The server's description of the rows, or null before the first. */
  header = null;
  /** Newest row first, like `codes`. */
  canvas = document.createElement("canvas");
  rowCount = 0;
  /** The codes of the noise and of the strongest signals. */
  levels = { black: 0, white: 255 };
  #context = this.canvas.getContext("2d", { alpha: false });
  #codes = new Uint8Array();
  #palette = null;
  #brightnessDb = 0;
  #levelTimeMs = 0;

  /** Fetches what is missing of `query`, and returns whether anything has changed. */
  async fetchRows(query) {
    const { layout, end_row } = this.header ?? {};
    const cached = layout && { layout, end_row, first_row: end_row - this.rowCount };
    const response = await fetchResponse("tile", { ...query, ...cached });
    if (response.status === 204) return false;
    const rows = new Uint8Array(await response.arrayBuffer());
    const header = JSON.parse(response.headers.get("X-Tile"));
    const hasMoved = header.latest_s !== this.header?.latest_s;
    this.header = header;
    if (header.is_appended && !rows.length) return hasMoved;
    if (!header.is_appended) this.#allocateRows(query.height + 2);
    this.#prependRows(rows);
    return true;
  }

  setBrightness(brightnessDb) {
    this.#brightnessDb = brightnessDb;
    if (this.header) this.#paintAllRows();
  }

  /** Returns each column's mean code, over at most 32 of the newest `rowCount` rows. */
  computeSpectrum(rowCount) {
    const columnCount = this.header.column_count;
    const means = new Float32Array(columnCount);
    rowCount = Math.min(rowCount, this.rowCount);
    const step = Math.ceil(rowCount / 32);
    const weight = 1 / Math.ceil(rowCount / step);
    for (let row = 0; row < rowCount; row += step) {
      for (let column = 0; column < columnCount; column++) {
        means[column] += weight * this.#codes[row * columnCount + column];
      }
    }
    return means;
  }

  #allocateRows(capacity) {
    Object.assign(this.canvas, { width: this.header.column_count, height: capacity });
    this.#codes = new Uint8Array(this.header.column_count * capacity);
    this.rowCount = 0;
  }

  #prependRows(rows) {
    const { width, height } = this.canvas;
    const newCount = rows.length / width;
    const hadFewRows = this.rowCount < 32;
    this.#codes.copyWithin(rows.length, 0);
    for (let row = 0; row < Math.min(newCount, height); row++) {
      const end = rows.length - row * width;
      this.#codes.set(rows.subarray(end - width, end), row * width);
    }
    this.rowCount = Math.min(height, this.rowCount + newCount);
    if (hadFewRows || performance.now() - this.#levelTimeMs > LEVEL_INTERVAL_MS) {
      this.#measureLevels();
      this.#paintAllRows();
    } else {
      this.#context.drawImage(this.canvas, 0, newCount);
      this.#paintRows(Math.min(newCount, height));
    }
  }

  /** Pooling raises the noise by an amount that depends on the zoom, so levels follow the view. */
  #measureLevels() {
    const histogram = new Uint32Array(256);
    const length = this.rowCount * this.canvas.width;
    for (let index = 0; index < length; index += 7) histogram[this.#codes[index]]++;
    histogram[0] = 0;
    for (let code = 1; code < 256; code++) histogram[code] += histogram[code - 1];
    const findQuantile = (fraction) => histogram.findIndex((sum) => sum >= fraction * histogram[255]);
    const { db_per_code } = this.header;
    const [low, high] = [findQuantile(0.3), findQuantile(0.93)];
    // In a receiver's audio, most of the view can be the filter's stopband and not noise.
    const isStopband = (high - low) * db_per_code > MIN_STOPBAND_DEPTH_DB;
    const black = isStopband ? high - PASSBAND_LEVEL_DB / db_per_code : low;
    const minWhite = black + MIN_RANGE_DB / db_per_code;
    // Halfway to the peak, so that one strong carrier does not dim the rest.
    this.levels = { black, white: Math.max(minWhite, (minWhite + findQuantile(0.999)) / 2) };
    this.#levelTimeMs = performance.now();
  }

  #paintAllRows() {
    const offset = this.#brightnessDb / this.header.db_per_code;
    this.#palette = buildPalette(this.levels.black - 4 - offset, this.levels.white - offset);
    this.#paintRows(this.rowCount);
  }

  #paintRows(rowCount) {
    if (!rowCount) return;
    const image = new ImageData(this.canvas.width, rowCount);
    const pixels = new Uint32Array(image.data.buffer);
    const [codes, palette] = [this.#codes, this.#palette];
    for (let index = 0; index < pixels.length; index++) pixels[index] = palette[codes[index]];
    this.#context.putImageData(image, 0, 0);
  }
}

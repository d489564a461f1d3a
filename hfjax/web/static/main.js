import { startDetails } from "./details.js";
import { startFilters } from "./filters.js";
import { startOccupancy } from "./occupancy.js";
import { startOverview } from "./overview.js";
import { addListener } from "./state.js";
import { startStatus } from "./status.js";
import { startTable } from "./table.js";
import { startWaterfall } from "./waterfall.js";

startStatus();
// Every other part needs the axes, which the first status gives.
await new Promise((resolve) => addListener(["status"], resolve));
startFilters();
startWaterfall();
startTable();
startDetails();
startOverview();
startOccupancy();

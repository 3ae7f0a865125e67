"""Writes rows in each form in which Raymobtime circulates, with none of fedbeam's own code."""

from dataclasses import dataclass, fields
from zipfile import ZIP_DEFLATED, ZipFile

import h5py
import numpy as np

ORIGIN, CELL, SHAPE = np.array([744, 429, 0]), np.array([1.15, 1.25, 1]), np.array([20, 200, 10])
SLOTS = (1, 2, 4, 7, 9)
"""The valid receivers of each episode's ten."""


@dataclass
class Rows:
    position: np.ndarray
    voxels: np.ndarray
    gains: np.ndarray  # (N, 32, 8)
    los: np.ndarray

    def __len__(self):
        return len(self.position)

    def __getitem__(self, rows):
        return Rows(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def best(self):
        return self.gains.reshape(-1, 256).argmax(axis=1)


def voxel(points):
    return np.clip(np.rint((points - ORIGIN) / CELL), 0, SHAPE - 1).astype(int)


def bearings(position):
    """The azimuth from the base station to each vehicle, and the vehicle's heading, in degrees."""
    x, y = position[:, 0], position[:, 1]
    return np.degrees(np.arctan2(y - 560, x - 746)), np.where(x + 0.0705 * (y - 560) > 755, 94.03, -85.97)


def with_gains(position, voxels, best, rng):
    gains = rng.uniform(1e-8, 1e-6, (len(best), 256)).astype(np.float32)
    gains[np.arange(len(best)), best] = 2e-6
    return Rows(position, voxels, gains.reshape(-1, 32, 8), rng.random(len(best)) < 0.5)


def made_up_rows(count, seed, obstacles=40):
    """Vehicles in Rosslyn's lanes among scattered obstacles. The direct beam is the best in 70% of rows."""
    rng = np.random.default_rng(seed)
    y = rng.uniform(480, 640, count)
    x = rng.choice([750.1, 753.4, 756.8, 760.1], count) - 0.0705 * (y - 560)
    position = np.column_stack([x, y, rng.choice([1.59, 3.2, 4.3], count)])
    voxels, rows = np.zeros((count, *SHAPE), np.int8), np.arange(count)
    for _ in range(obstacles):
        voxels[rows, *voxel(position + rng.uniform((-9, -40, 0), (9, 40, 2), (count, 3))).T] = 1
    voxels[:, 2, 105, 4] = -1
    voxels[rows, *voxel(position).T] = -2
    azimuth, heading = np.radians(bearings(position))
    direct = np.rint(-16 * np.cos(azimuth)) % 32 * 8 + np.rint(-4 * np.cos(azimuth + heading)) % 8
    best = np.where(rng.random(count) < 0.7, direct, rng.integers(256, size=count)).astype(int)
    return with_gains(position, voxels, best, rng)


def episodes(rows):
    """Episode numbers and their rows. Every other episode has no valid row."""
    return [(2 * number, rows[start : start + 5]) for number, start in enumerate(range(0, len(rows), 5))]


def save(path, **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(path, **arrays)
    return path


def write_bundle(path, rows, **replaced):
    labels = rows.gains.mT.reshape(-1, 256).astype(float)
    return save(path, **{"POS": rows.position, "LIDAR": rows.voxels, "Y": labels, "LOS": rows.los * 1} | replaced)


def write_table(folder, rows, scenario="s008"):
    lines = ["Val,EpisodeID,SceneID,VehicleArrayID,VehicleName,x,y,z,rays,LOS"]
    for episode, part in episodes(rows):
        lines.append(f"I,{episode},0,0,flow9.1,704.2,670.6,1.59,25,LOS=0")
        for slot, (x, y, z), los in zip(SLOTS, part.position, part.los, strict=False):
            lines.append(f"V,{episode},0,{slot},flow1.{slot}0,{x},{y},{z},25,LOS={los:d}")
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"CoordVehiclesRxPerScene_{scenario}.csv"
    path.write_text("\n".join(lines) + "\n")
    return path


def write_labels(path, best):
    np.savetxt(path, best, "%d")
    return path


def write_baseline(folder, rows, part, lidar_name="lidar", loose=False):
    for subfolder, name, arrays in (
        ("coord_input", "coord", {"coordinates": rows.position[:, :2]}),
        ("lidar_input", lidar_name, {"input": rows.voxels}),
        ("beam_output", "beams_output", {"output_classification": rows.gains.mT.astype(complex, order="C")}),
    ):
        save((folder if loose else folder / "baseline_data" / subfolder) / f"{name}_{part}.npz", **arrays)


def write_obstacles(folder, rows):
    for episode, part in episodes(rows):
        receivers = np.zeros((10, *SHAPE), np.int8)
        receivers[list(SLOTS[: len(part)])] = part.voxels
        save(folder / f"obstacles_e_{episode}.npz", obstacles_matrix_array=receivers)


def made_up_rays(rows, count):
    """(N, 25, 9): the direct ray, `count` − 1 weaker ones, then padding."""
    rays = np.full((len(rows), 25, 9), np.nan)
    rays[:, :count] = np.random.default_rng(0).uniform(-180, 180, (len(rows), count, 9))
    azimuth, heading = bearings(rows.position)
    rays[:, :count, 0] = -90 - 10 * np.arange(count)
    rays[:, 0, 3], rays[:, 0, 5] = azimuth, azimuth + 180
    rays[:, :count, 7], rays[:, :count, 8] = np.nan, 90 - heading[:, None]
    return rays


def write_rays(folder, rays):
    folder.mkdir(parents=True, exist_ok=True)
    for episode, part in episodes(rays):
        traced = np.full((1, 10, 25, 9), np.nan)
        traced[0, list(SLOTS[: len(part)])] = part
        with h5py.File(folder / f"rosslyn_mobile_60GHz_ts0.1s_V_Lidar_e{episode}.hdf5", "w") as file:
            file["allEpisodeData"] = traced


def cloud(position, voxels):
    """A point in each obstacle, one on the road, one out of range and one far to the side of the grid."""
    strays = position + np.array([(1, 1, 0.1 - position[2]), (0, 101, 0), (-40, 3, 0)])
    return np.vstack([np.argwhere(voxels == 1) * CELL + ORIGIN + 0.3, strays]).astype(np.float32)


def pcd(points, binary=False):
    header = (
        "# .PCD v.7\nVERSION .7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\n"
        f"WIDTH {len(points)}\nHEIGHT 1\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS {len(points)}\n"
    ).encode()
    if binary:
        return header + b"DATA binary\n" + points.tobytes()
    return header + b"DATA ascii\n" + "".join(f"{x:f} {y:f} {z:f}\n" for x, y, z in points.tolist()).encode()


def write_scans(folder, rows, zipped):
    """Zipped scans are text and keep the trailing zero of a vehicle's id; the others are binary and drop it."""
    folder.mkdir(parents=True, exist_ok=True)
    for episode, part in episodes(rows):
        run = f"scans_run{episode:05d}"
        scans = {"flow1.1_noisy00000.pcd": b"not to be read"}
        for slot, position, voxels in zip(SLOTS, part.position, part.voxels, strict=False):
            scans[f"flow1.{slot}{'0' * zipped}00000.pcd"] = pcd(cloud(position, voxels), binary=not zipped)
        if zipped:
            with ZipFile(folder / f"{run}.zip", "w", ZIP_DEFLATED) as archive:
                for name, content in scans.items():
                    archive.writestr(f"{run}/{name}", content)
        else:
            (folder / run).mkdir()
            for name, content in scans.items():
                (folder / run / name).write_bytes(content)

import numpy as np
import pytest
import SimpleITK as sitk

from bayesqa import InputError, cli
from bayesqa.datasets.synthetic import write_synthetic_dataset
from bayesqa.qa.measures import MeasurementKey
from bayesqa.qa.protocol import Range, read_protocol, write_protocol
from bayesqa.qa.protocol_learner import ProtocolLearner
from shapes import GRID, create_ball, create_contour, create_ct

HEADER = "structure,rule,other,min,max\n"


def test_shipped_protocol_survives_round_trip(tmp_path):
    protocol = read_protocol()
    write_protocol(tmp_path / "protocol.csv", protocol)
    assert len(protocol.list_structures()) == 19
    assert read_protocol(tmp_path / "protocol.csv") == protocol


def test_spreadsheet_export_with_clinic_spellings_is_read(tmp_path):
    text = "Thorax\nStructure;Rule;Other;Min;Max;Note\nLung_L;Expected\nPoumon G;Distance (mm);Heart;40,5;;ours\n"
    (tmp_path / "protocol.csv").write_text(text, encoding="utf-8-sig")
    protocol = read_protocol(tmp_path / "protocol.csv")
    assert protocol.expected == ("lung_left",)
    assert protocol.ranges == {MeasurementKey("heart", "distance_mm", "lung_left"): Range(40.5)}


@pytest.mark.parametrize(
    "rows",
    [
        "heart,volum_ml,,1,2",
        "heart,volume_ml,,2,1",
        "heart,volume_ml,liver,1,2",
        "heart,distance_mm,,1,2",
        "heart,overlap_fraction,liver,,20",
        "heart,volume_ratio,liver,1,2",
        "heart,expected,,0,",
        ",volume_ml,,1,2",
        "heart,volume_ml,,1,2\nCoeur,volume_ml,,1,3",
    ],
)
def test_invalid_row_is_rejected_with_line_number(tmp_path, rows):
    (tmp_path / "protocol.csv").write_text(HEADER + rows)
    with pytest.raises(InputError, match=r"protocol\.csv, line \d"):
        read_protocol(tmp_path / "protocol.csv")


def test_learner_ignores_outliers_truncation_and_targets():
    learner, scan = ProtocolLearner(), create_ct()
    for index in range(20):
        contours = [
            create_contour(("Heart", "Coeur")[index % 2], create_ball((0, 0, 0), 25 if index == 0 else 12)),
            create_contour("Aorta", create_ball((30, 0, 0), (5, 5, 1e6))),
            create_contour("PTV", create_ball((0, 0, 0), 15)),
        ]
        learner.add_case(scan, contours + [create_contour("Spleen", create_ball((-30, 0, 0), 9))] * (index < 15))
    protocol = learner.build_protocol()
    heart_range = protocol.ranges[MeasurementKey("heart", "volume_ml")]
    assert protocol.expected == ("aorta", "heart", "ptv")
    assert heart_range.minimum < 4 / 3 * np.pi * 1.2**3 < heart_range.maximum < 15
    assert {key.measure for key in protocol.ranges if "aorta" in key.structures} == {"cross_section_mm2"}
    assert not any("ptv" in key.structures for key in protocol.ranges)


def test_command_learns_from_data_set_and_keeps_edits(tmp_path, capsys):
    splits = ["train"] * 3 + ["val", "test"]
    directory = write_synthetic_dataset(tmp_path / "cases", 5, "nnunet", ("Kidney_L", "Kidney_R"), "CT", splits=splits)
    arguments = ["protocol", str(directory), "-o", str(tmp_path / "protocol.csv")]
    assert cli.run(arguments) == {"case_count": 4, "structure_count": 2}
    assert read_protocol(tmp_path / "protocol.csv").expected == ("kidney_left", "kidney_right")
    assert cli.main(arguments) == 2
    assert "--overwrite" in capsys.readouterr().err


def test_command_learns_from_masks_without_scans(tmp_path, caplog):
    for index in range(4):
        (tmp_path / f"cases/{index}").mkdir(parents=True)
        sitk.WriteImage(GRID.create_image(create_ball((0, 0, 0), 15 + index)), tmp_path / f"cases/{index}/Liver.nii.gz")
    (tmp_path / "cases/3/Liver.nii.gz").write_bytes(b"damaged")
    cli.run(["protocol", str(tmp_path / "cases"), "-o", str(tmp_path / "protocol.csv")])
    assert MeasurementKey("liver", "volume_ml") in read_protocol(tmp_path / "protocol.csv").ranges
    assert "Omitted: 3" in caplog.text


def test_command_rejects_directory_without_cases(tmp_path):
    with pytest.raises(InputError, match="0 usable cases"):
        cli.run(["protocol", str(tmp_path), "-o", str(tmp_path / "protocol.csv")])

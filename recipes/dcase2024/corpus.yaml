# DCASE 2024 Task 4 in the official baseline's layout. Paths start from --data_folder.
licence: MAESTRO Real is for non-commercial use only. DESED has terms of its own.
aliases:
  people talking: Speech
  children voices: Speech
  announcement: Speech
  cutlery and dishes: Dishes

train:
  maestro:
    audio: &maestro_audio MAESTRO_original/maestro_dev/development_audio
    labels: &maestro_labels MAESTRO_original/maestro_dev/development_annotation
    domain: maestro
    per_batch: 12
    consistency: false
    name_space: maestro
    hint: &public Run `mtda-sb download dcase2024`.
    score_classes: &maestro_classes
      [birds_singing, brakes_squeaking, car, children voices, cutlery and dishes, footsteps, large_vehicle,
       metro approaching, metro leaving, people talking, wind_blowing]
    recordings:
      [cafe_restaurant_00, cafe_restaurant_06, cafe_restaurant_07, cafe_restaurant_08, cafe_restaurant_11,
       cafe_restaurant_12, city_center_02, city_center_04, city_center_06, city_center_07, city_center_12,
       city_center_14, grocery_store_00, grocery_store_02, grocery_store_08, grocery_store_09, grocery_store_11,
       metro_station_00, metro_station_02, metro_station_05, metro_station_07, metro_station_12, residential_area_00,
       residential_area_04, residential_area_07, residential_area_08, residential_area_09, residential_area_14]
  # The baseline draws 6 synthetic clips, and 6 from synthetic and real ones together: 10.5 and 1.5 on average.
  synthetic:
    audio: dcase_synth/audio/train/synthetic21_train/soundscapes
    labels: dcase_synth/metadata/train/synthetic21_train/soundscapes.tsv
    domain: desed
    per_batch: 10
    hint: *public
  real_strong:
    audio: audio/train/strong_label_real
    labels: metadata/train/audioset_strong.tsv
    domain: desed
    per_batch: 2
    optional: true
    name_space: audioset
  weak:
    audio: audio/train/weak
    labels: metadata/train/weak.tsv
    domain: desed
    per_batch: 12
    valid_share: 0.1
    name_space: audioset
    hint: &youtube These clips come from YouTube.
  unlabeled:
    audio: audio/train/unlabel_in_domain
    recordings: metadata/train/unlabel_in_domain.tsv
    domain: desed
    per_batch: 24
    name_space: audioset
    hint: *youtube

valid:
  synthetic:
    audio: dcase_synth/audio/validation/synthetic21_validation/soundscapes
    labels: dcase_synth/metadata/validation/synthetic21_validation/soundscapes.tsv
    domain: desed
    hint: *public
  maestro:
    audio: *maestro_audio
    labels: *maestro_labels
    domain: maestro
    name_space: maestro
    hint: *public
    score_classes: *maestro_classes
    recordings: [cafe_restaurant_14, city_center_11, grocery_store_03, metro_station_10, residential_area_01]

# The challenge calls these two sets "validation". They are what the papers report, so nothing is chosen on them.
test:
  desed:
    audio: audio/validation/validation
    labels: metadata/validation/validation.tsv
    domain: desed
    name_space: audioset
    hint: *youtube
  maestro:
    audio: *maestro_audio
    labels: *maestro_labels
    domain: maestro
    name_space: maestro
    hint: *public
    score_classes: *maestro_classes
    recordings:
      [cafe_restaurant_04, cafe_restaurant_10, cafe_restaurant_13, city_center_05, city_center_09, city_center_10,
       grocery_store_01, grocery_store_04, grocery_store_12, metro_station_01, metro_station_04, metro_station_11,
       residential_area_03, residential_area_05, residential_area_06, residential_area_12]

;; A level that drifts, read with noise; a reading may be missing.
;; With data it compiles to one draw. Without, it compiles to a Kalman filter.
(defquery local-level [readings]
  (reduce (fn [level reading]
            (let [level (sample (normal level 0.5))]
              (when reading
                (observe (normal level 2) reading))
              level))
          (sample (normal 0 10))
          readings))

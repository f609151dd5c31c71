;; Linear regression: ice creams sold in a day, against its temperature.
;; sales.csv is simulated, with a base of 100, a slope of 6 and a noise of 12.
(defquery sales [temperature sold]
  (let [base (sample (normal 100 50))
        slope (sample (normal 0 10))
        noise (sample (half-normal 20))
        expected (fn [degrees] (+ base (* slope (- degrees 20))))]
    (doseq [[degrees amount] (map vector temperature sold)]
      (observe (normal (expected degrees) noise) amount))
    {:base base :slope slope :noise noise :at-30 (expected 30)}))

(defquery sales [temperature sold]
  (let [base (sample (normal 100 50))
        slope (sample (normal 0 10))
        noise (sample (half-normal 20))
        expected (fn [degrees] (+ base (* slope (- degrees 20))))]
    (doseq [[degrees amount] (map vector temperature sold)]
      (observe (normal (expected degrees) noise) amount))
    {:base base :slope slope :noise noise :at-30 (expected 30)}))

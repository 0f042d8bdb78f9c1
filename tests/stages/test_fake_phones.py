from prep_cli.masking.placeholders import fake


def test_only_the_area_codes_that_reach_a_service_are_replaced():
    for area in range(200, 1000):
        for rest in 0, 11, 711, 711 * 800 + 711, 123_456_789:
            number = (rest * 800 + area - 200) * 100 + 42
            phone = fake("PHONE", "", number.to_bytes(16))
            assert phone[1:3] != "11"
            assert phone == f"{area}-555-0142" or area % 100 == 11
